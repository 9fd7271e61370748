"""
Changes as rows with a weight, and the temporary tables that hold them.

A weight of 2 stands for two copies added, and -1 for one removed. An update is one of each.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from math import inf
from typing import NamedTuple

from airflow_incremental.postgres import planner
from airflow_incremental.postgres.names import Relation, commas, temporary
from airflow_incremental.postgres.session import Session

WEIGHT = "w"
# What it costs to sort a row by its text and to store it, in the planner's units.
ROW_COST = 0.1
# Below this share of the budget, a second plan would take longer to make than it could save.
_CHEAP = 0.01
# A plan that reads in bulk rests on more guesses than one that looks rows up, and must be this much cheaper to win.
_BULK_RISK = 2


class TooCostly(Exception):
    """Going on would take longer than computing the whole query."""


class Saved(NamedTuple):
    table: Relation
    size: int

    def select(self, outputs: str = "*") -> str:
        # The limit tells the planner how few they are, in less time than ANALYZE.
        return f"select {outputs} from {self.table} limit {self.size}"


# Gives a query, either for the planner to arrange, or one that looks up the partners of each changed row in turn.
Variants = Callable[[bool], str]


@dataclass
class Workspace:
    """Runs the steps of a refresh, for as long as their estimated costs stay within the ``budget``."""

    session: Session
    budget: float = inf
    spent: float = 0.0
    numbers: count[int] = field(default_factory=count)

    def save(self, query: str | Variants) -> Saved:
        table = temporary(f"step_{next(self.numbers)}")
        size = self.session.execute(f"create temporary table {table} on commit drop as {self.cheapest(query)}")
        self.charge(size * ROW_COST)
        return Saved(table, size)

    def save_net(self, query: str | Variants, columns: Sequence[str]) -> Saved | None:
        """Save what is left of the changes once those that undo each other are gone, if anything is."""
        saved = self.save(net(query, columns) if isinstance(query, str) else lambda each: net(query(each), columns))
        return saved if saved.size else None

    def cheapest(self, query: str | Variants) -> str:
        """Choose between the variants, and charge for the one that is chosen."""
        sql = query if isinstance(query, str) else query(False)
        if self.budget == inf:
            return sql
        cost = planner.cost(self.session, sql)
        if cost > self.budget * _CHEAP and not isinstance(query, str):
            other = query(True)
            other_cost = planner.cost(self.session, other)
            cost, sql = (other_cost, other) if other_cost < cost * _BULK_RISK else (cost, sql)
        self.charge(cost)
        return sql

    def charge(self, cost: float) -> None:
        self.spent += cost
        if self.spent > self.budget:
            raise TooCostly


def image(columns: Iterable[object]) -> str:
    """SQL for a value that is the same only for rows that are. By way of text, since json or point have no equality."""
    return f'row({commas(columns)})::text collate "C"'


def net(changes: str, columns: Sequence[str]) -> str:
    outputs = commas([*columns, f"(sum({WEIGHT}) over (partition by image))::bigint as {WEIGHT}"])
    return f"""select * from (
        select distinct on (image) {outputs} from (select *, {image(columns)} as image from ({changes}) t) t
        ) t where {WEIGHT} <> 0"""


def weighted(rows: str, columns: Sequence[str], weight: object) -> str:
    return f"select {commas([*columns, f'{weight} as {WEIGHT}'])} from ({rows}) t"


def union(queries: Iterable[str]) -> str:
    return " union all ".join(f"({query})" for query in queries)


def partners(few: str, many: str, condition: str, *, one_by_one: bool) -> str:
    """
    A query that joins a few rows to their partners among many, with the columns of both.

    Postgres pushes a lateral reference into a UNION or a join with a subquery, where it would not push a join.
    """
    if one_by_one:
        return f"select * from ({few}) few, lateral (select * from ({many}) t where {condition} offset 0) many"
    return f"select * from ({few}) few join ({many}) many on {condition}"
