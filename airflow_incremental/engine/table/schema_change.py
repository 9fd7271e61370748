"""Acting on a schema diff without rounding or cutting a value."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.result import SchemaChange
from airflow_incremental.engine.table import schema_diff
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, Relation, commas
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.tables import casts, views
from airflow_incremental.postgres.types import ColumnType

_REBUILD = "or rebuild the table with full_refresh"


@dataclass(frozen=True)
class Alteration:
    """
    What must be done to a table.

    :param retyped: the columns as they will be.
    :param emptied: those among them whose stored values are thrown away.
    :param is_settled: false while it may still depend on the incoming values.
    """

    table: Table
    changes: list[SchemaChange] = field(default_factory=list)
    added: list[Column] = field(default_factory=list)
    dropped: list[Column] = field(default_factory=list)
    retyped: list[Column] = field(default_factory=list)
    emptied: list[Column] = field(default_factory=list)
    is_settled: bool = True

    @property
    def changes_table(self) -> bool:
        return bool(self.added or self.dropped or self.retyped)

    @property
    def columns(self) -> dict[Name, Column]:
        """The table's, as they will be."""
        kept = {name: column for name, column in self.table.columns.items() if column not in self.dropped}
        return kept | {column.name: column for column in (*self.added, *self.retyped)}

    def loaded(self, query: Query) -> list[Column]:
        """Those of the columns that the query fills."""
        return [column for name, column in self.columns.items() if name in query.columns and not column.generated]


def plan(run: Run, table: Table, query: Query, changes: list[SchemaChange]) -> Alteration:
    """Turn a diff into an alteration, or refuse it, as far as can be done without reading a row."""
    mode = run.options.schema_policy
    if refused := [change for change in changes if change.action == "refuse"]:
        remedy = "Put the column back, set" if mode == "ignore" else "Change the query back, set"
        raise IncrementalError(
            f"{'; '.join(change.difference for change in refused)} (on_schema_change={mode!r}).",
            f"{remedy} on_schema_change to 'append_new_columns' or 'sync_all_columns', {_REBUILD}.",
        )
    if rebuilding := [change for change in changes if change.action == "rebuild"]:
        raise IncrementalError(
            f"{'; '.join(change.difference for change in rebuilding)}, which calls for a rebuild, "
            "but allow_full_refresh is false.",
            "Allow the rebuild, or choose another on_schema_change.",
        )
    for change in changes:
        name = Name(change.column)
        if change.kind == "added" and (name in query.key or (name == query.checkpoint and change.action == "skip")):
            raise IncrementalError(
                f"the table has no column {name.label}, which is the {'key' if name in query.key else 'checkpoint'}.",
                f"Choose a column that the table has, {_REBUILD}.",
            )
    added = [query.columns[Name(change.column)] for change in changes if change.action == "add"]
    dropped = [table.columns[Name(change.column)] for change in changes if change.action == "drop"]
    return Alteration(table, changes, added, dropped, is_settled=False)


def refuse_if_read(run: Run, alteration: Alteration, leaving: list[views.View]) -> None:
    """Raise if a view reads a column that is to be dropped, unless that view is ``leaving`` anyway."""
    for column in alteration.dropped:
        if users := [view for view in views.dependents(run.session, alteration.table, [column]) if view not in leaving]:
            # The project's own views would give way, were it not for the others.
            own = run.model.views_below()
            users.sort(key=lambda view: view.relation in own)
            raise IncrementalError(
                f"column {column.name.label} is gone from the query, but the {users[0].keyword} "
                f"{users[0].relation.label} reads it.",
                "Change or drop that view, or put the column back.",
            )


def settle(session: Session, planned: Alteration, query: Query, rows: Callable[[], object]) -> Alteration:
    """Decide what the plan left open. Only a change of type needs the incoming ``rows``."""
    if planned.is_settled:
        return planned
    table, changes, retyped, rows = planned.table, [], [], cache(rows)
    for change in [*planned.changes, *_literal_changes(table, query)]:
        if change.kind == "changed":
            name = Name(change.column)
            stored, incoming = table.columns[name], query.columns[name]
            new_type = _settle_type(session, change, table.relation, stored, incoming, rows)
            if new_type:
                collation = incoming.collation if change.action == "alter" else stored.collation
                retyped.append(replace(stored, type=new_type, collation=collation))
                change = change if change.action == "alter" else replace(change, action="widen")
            elif incoming.untyped:
                continue
        changes.append(change)
    return replace(planned, changes=changes, retyped=retyped, is_settled=True)


def conform(session: Session, stage: Relation, query: Query, loaded: list[Column]) -> None:
    """Give the staged rows the table's types, so that the two compare exactly."""
    differing = [column for column in loaded if column.type_sql != query.columns[column.name].type_sql]
    if differing:
        session.execute(
            f"alter table {stage} {commas(_retype(session, query.columns[to.name], to) for to in differing)}"
        )


@contextmanager
def altered(run: Run, alteration: Alteration) -> Iterator[None]:
    """Alter the table. Views that were in the way come back when the block ends, so they see its rows."""
    table = alteration.table
    clauses = [
        *(f"drop column {column.name}" for column in alteration.dropped),
        *(f"alter column {column.name} type {column.type_sql} using null" for column in alteration.emptied),
        *(
            _retype(run.session, table.columns[to.name], to)
            for to in alteration.retyped
            if to not in alteration.emptied
        ),
        *(f"add column {column.name} {column.type_sql}" for column in alteration.added),
    ]
    if not alteration.changes_table:
        yield
        return
    in_the_way = partial(views_in_the_way, run.session, alteration)
    statement = f"alter table {table.relation} {commas(clauses)}"
    with views.set_aside(run.session, table, in_the_way, statement, run.options.lock_wait):
        yield


def views_in_the_way(session: Session, alteration: Alteration) -> list[views.View]:
    """List the views to drop and make again. Raises if anything else stands in the way."""
    table = alteration.table
    for column in alteration.retyped:
        if column.name == table.partitioned_by:
            raise IncrementalError(
                f"column {column.name.label} must become {column.type}, but the table is partitioned by it.",
                f"Cast it to {table.columns[column.name].type} in the query, or drop the table and run again.",
            )
        user = session.value(f"""
            select pg_describe_object(classid, objid, 0) from pg_depend
            where refclassid = 'pg_class'::regclass and refobjid = {table.oid} and refobjsubid = {column.number}
                and classid = any ('{{pg_policy, pg_trigger, pg_proc, pg_publication_rel, pg_attrdef}}'::regclass[])
                and (deptype = 'n' or classid = 'pg_publication_rel'::regclass)""")
        if user:
            raise IncrementalError(
                f"column {column.name.label} must become {column.type}, but {user} uses it.",
                f"Drop that, run the model and create it again, or cast the column to "
                f"{table.columns[column.name].type} in the query.",
            )
    return views.dependents(session, table, [*alteration.dropped, *alteration.retyped])


def _literal_changes(table: Table, query: Query) -> list[SchemaChange]:
    """List the bare literals, which have no type to drift, but whose values must still fit."""
    return [
        SchemaChange(name.text, "changed", str(table.columns[name].type), "a literal", "fit")
        for name, column in query.columns.items()
        if column.untyped and name in table.columns and not table.columns[name].generated
    ]


def _settle_type(
    session: Session,
    change: SchemaChange,
    table: Relation,
    stored: Column,
    incoming: Column,
    rows: Callable[[], object],
) -> ColumnType | None:
    """The type that the column must get, if it cannot keep its own."""
    if change.action == "alter" and not stored.type.is_domain:
        if loss := casts.first_loss(session, table, stored, incoming.type):
            raise _lossy(change, "a stored", loss)
        return incoming.type
    if change.action == "widen":
        return stored.type.widened_for(incoming.type)
    loss = casts.first_loss(session, rows(), incoming, stored.type)
    if loss is None:
        return None
    if incoming.untyped:
        incoming = replace(incoming, type=casts.literal_type(stored.type), untyped=False)
    if change.action == "fit" and schema_diff.can_widen(stored, incoming) and not stored.type.holds(incoming.type):
        return stored.type.widened_for(incoming.type)
    raise _lossy(change, "an incoming", loss)


def _lossy(change: SchemaChange, which: str, loss: str) -> IncrementalError:
    return IncrementalError(
        f"{change.difference}, and {which} value would not survive the cast.",
        f"Cast it to {change.table_type} in the query, {_REBUILD}.",
        sample=f"For example: {loss}.",
    )


def _retype(session: Session, old: Column, new: Column) -> str:
    return f"alter column {new.name} type {new.type_sql} using {casts.cast(session, new.name, old.type, new.type)}"
