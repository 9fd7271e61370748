"""An enforced contract as Postgres reads it, and holding a query's columns to it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from airflow_incremental.caching import cached_property
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import contract
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.model import Model
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.errors import explained
from airflow_incremental.postgres.names import Name, Relation, commas, literal, temporary
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import ColumnType

_TABLE = temporary("contract")
# dbt compares the names that its driver has for types, and these share one.
_ALIKE = {
    "smallint": "integer",
    "real": "double precision",
    "time with time zone": "time without time zone",
    **dict.fromkeys(("character varying", "bpchar", "name", '"char"'), "text"),
}
# A cast cuts a value that is too long. These functions can refuse it as an INSERT does, given the length plus this.
_LENGTH_CHECKS = {"character varying": ("varchar", 4), "bpchar": ("bpchar", 4), "bit varying": ("varbit", 0)}


class Constraint(NamedTuple):
    """
    One other than NOT NULL.

    :param name: None if that is left to Postgres.
    :param definition: as Postgres prints it.
    """

    name: Name | None
    definition: str


class Declared(NamedTuple):
    columns: dict[Name, Column]
    defaults: dict[Name, str]
    constraints: list[Constraint]


class Contract:
    """Gives the model's query the contract's order and types, so that every later step sees just those."""

    def __init__(self, session: Session, model: Model) -> None:
        assert model.options.contract
        self._session = session
        self._model = model
        self._clauses = contract.clauses(model.options.contract)

    @cached_property
    def declared(self) -> Declared:
        """Read from a table that is made for a moment, so that it compares exactly with what the target has."""
        session, oid = self._session, f"{literal(str(_TABLE))}::regclass"
        clauses = self._render("\n, ".join(self._clauses.table))
        with explained("the contract is not valid", "Fix its data_type or its constraint."):
            session.execute(f"create temporary table {_TABLE} ({clauses}\n)")
        columns = catalog.columns_of(session, _TABLE)
        defaults = defaults_of(session, _TABLE) if any(column.self_filling for column in columns.values()) else {}
        constraints = session.rows(f"""select conname, pg_get_constraintdef(oid)
            from pg_constraint where conrelid = {oid} and contype <> 'n' order by oid""")
        # Not rolled back, which a checkpoint would take for the end of another session's transaction.
        session.later(f"drop table {_TABLE}")
        for column in columns.values():
            is_serial = _TABLE.name.text in defaults.get(column.name, "")
            if column.generated or column.identity or is_serial:
                raise IncrementalError(
                    f"the contract has {column.name.label} generated, but the query must return it.",
                    "Compute it in the query, or add it with a post_hook.",
                )
        return Declared(
            columns,
            defaults,
            [Constraint(None if n.startswith(_TABLE.name.text) else Name(n), sql) for n, sql in constraints],
        )

    @cached_property
    def foreign_keys(self) -> list[str]:
        """SQL for each, to stand after ADD."""
        return list(map(self._render, self._clauses.foreign_keys))

    def applies_to(self, query: Rendered) -> bool:
        return query.template is self._model.template

    def outputs(self, columns: Mapping[Name, Column]) -> str | None:
        """A select list that gives a query the declared columns, unless it has them. Raises on a mismatch."""
        declared = self.declared.columns
        if faults := list(filter(None, (_fault(declared.get(n), columns.get(n)) for n in {**declared, **columns}))):
            raise IncrementalError(
                f"the query does not keep its contract: {'; '.join(faults)}.", "Change the query, or the contract."
            )
        wanted, given = ([(name, each.type_sql) for name, each in side.items()] for side in (declared, columns))
        # As in dbt, a view is only checked.
        if wanted == given or self._model.options.materialized not in ("table", "incremental"):
            return None
        return commas(f"{_converted(columns[name], column)} as {name}" for name, column in declared.items())

    def _render(self, text: str) -> str:
        return self._model.render_option("the contract", text, incremental=False).sql


def defaults_of(session: Session, table: Relation) -> dict[Name, str]:
    rows = session.rows(f"""select attname, pg_get_expr(adbin, adrelid)
        from pg_attrdef join pg_attribute on attrelid = adrelid and attnum = adnum
        where adrelid = {literal(str(table))}::regclass""")
    return {Name(name): sql for name, sql in rows}


def _fault(declared: Column | None, given: Column | None) -> str | None:
    if declared and given:
        is_alike = _kind(declared.type) == _kind(given.type)
        return None if is_alike else f"{given.name.label} is {given.type}, and should be {declared.type}"
    if declared:
        return f"{declared.name.label} is missing"
    return f"{given.name.label} is not in the contract" if given else None


def _kind(of: ColumnType) -> tuple[str, bool]:
    return _ALIKE.get(of.family, of.family), of.is_array


def _converted(given: Column, declared: Column) -> str:
    value, to = str(given.name), declared.type
    if given.type_sql == declared.type_sql:
        return value
    if to.family in _LENGTH_CHECKS and (length := re.search(r"\((\d+)\)", to.base)):
        name, extra = _LENGTH_CHECKS[to.family]
        function, arguments = Relation(Name("pg_catalog"), Name(name)), f"{int(length[1]) + extra}, false"
        if to.is_array:
            checked = f"array(select {function}(item::{to.family}, {arguments}) from unnest({value}) item)"
            value = f"case when cardinality({checked}) >= 0 then {value} end"
        else:
            value = f"{function}({value}::{to.family}, {arguments})"
    collation = declared.collation or (given.collation and Name("default"))
    return f"{value}::{to} collate {collation}" if collation else f"{value}::{to}"
