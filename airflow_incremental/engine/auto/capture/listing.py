"""Listing a role's captures for people, and removing them on request."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from airflow_incremental.engine.auto.capture import installing, pruning, registry, schema, trees
from airflow_incremental.engine.auto.capture.registry import Capture
from airflow_incremental.engine.auto.capture.schema import Home
from airflow_incremental.engine.auto.capture.trees import Tree
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Session


@dataclass(frozen=True)
class Entry:
    """
    One source's capture.

    :param pending_rows: the changes in its log, which go once every model has consumed them.
    :param size: that of the log, in bytes.
    """

    source: str
    state: str
    columns: list[str]
    models: list[str]
    pending_rows: int
    size: int


def entries(session: Session) -> list[Entry]:
    with session.transaction(commit=False):
        home = schema.find(session)
        captures = (
            [capture for capture in registry.read(session, home) if not capture.is_guard] if home.is_ready else []
        )
        found, _ = trees.inspect(session, [capture.source for capture in captures])
        listed = [_entry(session, home, capture, found.get(capture.source)) for capture in captures]
    return sorted(listed, key=lambda entry: entry.source)


def remove(session: Session, table: Relation) -> None:
    """Take all of the role's triggers off a table, and drop the intermediate results of its models."""
    home, tree = schema.find(session), trees.inspect(session, [], table)[1]
    # One whose removal has begun is stopped, and still listed.
    chosen = f"select id from {home.captures} where source = {tree.root.oid}" if tree and home.is_ready else None
    captures = [capture for (capture,) in session.rows(chosen)] if chosen else []
    if not captures:
        raise IncrementalError(f"{table.label} has no capture.", "`airflow incremental captures` lists them.")
    models = {model for capture in captures for model in _models(session, home, f"{capture} = any(captures)")}
    _drop(session, home, captures, table.label)
    for model in models:
        installing.briefly(session, partial(pruning.drop_idle_intermediates, session, model))


def remove_all(session: Session) -> None:
    """Drop the role's private schema, taking the triggers off one source at a time."""
    home = schema.find(session)
    if home.is_ready:
        captures = session.rows(f"select id, source::regclass::text from {home.captures}")
        for capture, _ in captures:
            registry.stop(session, home.schema, capture)
        for capture, label in captures:
            _drop(session, home, [capture], label)
    if home.is_ours and not installing.briefly(session, partial(_drop_schema, session, home)):
        raise _in_use(f"the schema {home.schema.label}")


def _entry(session: Session, home: Home, capture: Capture, tree: Tree | None) -> Entry:
    tables = commas(literal(str(capture.log(version))) for version in range(capture.layout.version + 1))
    size = session.value(f"select sum(pg_total_relation_size(to_regclass(log)))::int8 from unnest(array[{tables}]) log")
    pending = size and session.value(f"select sum(size) from {capture.log()} where kind <> 'o'")
    columns = tree.root.columns.values() if tree else []
    return Entry(
        tree.label if tree else f"a dropped table (oid {capture.source})",
        capture.state.name.lower(),
        [column.name.text for column in columns if capture.logged(column.number)],
        [model.label for model in _models(session, home, f"{capture.id} = any(captures)")],
        pending or 0,
        size or 0,
    )


def _models(session: Session, home: Home, condition: str) -> list[Relation]:
    rows = session.rows(
        f"select distinct target_schema, target_name from {home.readers} where {condition} order by 1, 2"
    )
    return [Relation(Name(schema_name), Name(name)) for schema_name, name in rows]


def _drop(session: Session, home: Home, captures: list[int], label: str) -> None:
    def drop(capture: int) -> bool:
        session.later(f"set local lock_timeout = {installing.ASK_MILLISECONDS}")
        pruning.drop_capture(session, home, capture)
        return True

    for capture in captures:
        registry.stop(session, home.schema, capture)
    if not all(installing.briefly(session, partial(drop, capture)) for capture in captures):
        raise _in_use(label)


def _drop_schema(session: Session, home: Home) -> bool:
    session.execute(f"set local lock_timeout = {installing.ASK_MILLISECONDS}; drop schema {home.schema} cascade")
    return True


def _in_use(label: str) -> IncrementalError:
    return IncrementalError(
        f"logging has stopped, but {label} is in use and not all could be dropped.",
        "Run the command again when the transactions that use it have ended.",
        retryable=True,
    )
