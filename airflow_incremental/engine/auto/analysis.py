"""From a model's query to its tree, its segments, and the tables that hold those."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count

from airflow_incremental.engine.auto import stored
from airflow_incremental.engine.auto.deltas import partners
from airflow_incremental.engine.auto.dependencies import Dependencies
from airflow_incremental.engine.query import Query
from airflow_incremental.postgres import catalog, planner
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, commas, temporary
from airflow_incremental.postgres.session import Session
from airflow_incremental.sql.relational import builder, layout, totals
from airflow_incremental.sql.relational.layout import Layout
from airflow_incremental.sql.relational.nodes import Expression, Node, Unsupported, bottom_up
from airflow_incremental.sql.relational.partitioned import Aggregate, First, Window
from airflow_incremental.sql.relational.totals import Operand

# A group that costs no more than this to read, and a thousandth of all groups at most, is simply read again. That
# spares storing its totals.
_SMALL_GROUP_COST = 100
_SMALL_GROUP_SHARE = 0.001


class ReadsClock(Unsupported):
    """The result changes with time, so not even a run without changes can be skipped."""

    def __init__(self) -> None:
        super().__init__(
            "the query reads the clock; use current_date if a date will do, since it changes only once a day"
        )


@dataclass(frozen=True)
class Analysis:
    """
    How a model's query is refreshed.

    :param names: the target's name for each column of the tree's root.
    :param stamps: SQL for each other column of the query, which holds the time of the run.
    :param totalled: which aggregates have running totals, by their turn in the layout.
    """

    layout: Layout
    names: dict[str, Name]
    stamps: dict[Name, str]
    totalled: list[int]

    @property
    def identifying(self) -> list[str]:
        """The columns by which the target's rows are found."""
        return self.layout.last.key if self.layout.last else list(self.names)

    def as_query(self, rows: str, query: Query) -> str:
        """SQL, to stand after FROM, for rows of the root with the query's names and types."""
        values = {name: column for column, name in self.names.items()} | self.stamps
        outputs = (f"({value})::{query.columns[name].type_sql} as {name}" for name, value in values.items())
        return f"(select {commas(outputs)} from ({rows}) t)"


def analyse(session: Session, found: Dependencies, query: Query, totalled: Collection[int] | None) -> Analysis:
    """
    Take the query apart. Raises ``Unsupported``.

    :param totalled: the choice to repeat, if the segments that were built by it are to be used.
    """
    try:
        root = builder.build(found.definition, found.catalog)
        names = dict(zip(root.columns, query.reader.columns, strict=True))
        stamps = {names[column]: str(value) for column in names if (value := layout.stamp(root, column))}
        names = {column: name for column, name in names.items() if name not in stamps and name != query.stamp}
        layout.prune(root, list(names))
    except (Unsupported, RecursionError) as error:
        reason = error if isinstance(error, Unsupported) else Unsupported("the query is nested too deep to be analysed")
        raise ReadsClock() if found.reads_clock else reason from None
    if any(expression.reads_clock for node in bottom_up(root) for expression in node.expressions):
        raise ReadsClock()
    advisor = _Advisor(session, totalled)
    laid_out = layout.lay_out(root, advisor)
    if laid_out.last and not (laid_out.last.key or laid_out.segments):
        raise Unsupported(
            f"every row of the result depends on all the rows that are read: {_whole(laid_out.last.bottom)}"
        )
    return Analysis(laid_out, names, stamps, advisor.chosen)


@dataclass
class _Advisor:
    session: Session
    earlier: Collection[int] | None
    chosen: list[int] = field(default_factory=list)
    _turns: count[int] = field(default_factory=count)

    def types_for_totals(self, node: Aggregate, operands: dict[str, Expression]) -> dict[str, Operand] | None:
        turn = next(self._turns)
        if self.earlier is not None and turn not in self.earlier:
            return None
        try:
            with self.session.savepoint(keep=False):
                types = self._types(node.inputs[0], operands)
                if not totals.add_up(node, types) or (self.earlier is None and self._has_small_groups(node, types)):
                    return None
        except DatabaseError as error:
            if error.retryable:
                raise
            raise Unsupported(f"a part of the query does not run on its own: {error.cause.rstrip('.')}") from None
        self.chosen.append(turn)
        return types

    def incomparable(self, node: Node) -> set[str]:
        return set(node.columns) - set(stored.hashable(self.session, node.sql, node.columns))

    def _types(self, rows: Node, operands: dict[str, Expression]) -> dict[str, Operand]:
        view, values = temporary("operands"), commas(f"{value} as {name}" for name, value in operands.items())
        self.session.later(f"create temporary view {view} as select {values} from ({rows.sql}) t")
        columns = catalog.columns_of(self.session, view)
        return {name.text: Operand(column.type, bool(column.collation)) for name, column in columns.items()}

    def _has_small_groups(self, node: Aggregate, types: dict[str, Operand]) -> bool:
        if not node.by:
            return False
        key = commas(f"null::{types[name].type.base} as key_{n}" for n, name in enumerate(node.by))
        same = " and ".join(f"{name} = key_{n}" for n, name in enumerate(node.by))
        one = planner.cost(self.session, partners(f"select {key} offset 0", node.inputs[0].sql, same, one_by_one=True))
        return one < min(_SMALL_GROUP_COST, planner.cost(self.session, node.sql) * _SMALL_GROUP_SHARE)


def _whole(node: Node) -> str:
    if isinstance(node, First):
        return "it has a LIMIT or an OFFSET"
    if isinstance(node, Aggregate):
        return "it has no GROUP BY, and its aggregates are not all count, or sum or avg of an exact type"
    return "a window function has no PARTITION BY" if isinstance(node, Window) else "it reads tables only in subqueries"
