"""Listing a role's captures for people, and removing them on request."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from airflow_incremental.engine.auto.capture import installing, pruning, registry, schema, trees
from airflow_incremental.engine.auto.capture.registry import Capture
from airflow_incremental.engine.auto.capture.schema import Home
from airflow_incremental.engine.auto.capture.trees import Tree
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Row, Session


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
        listed = _entries(session, home) if home.is_ready else []
        for other in schema.abandoned(session, home):
            listed += [replace(entry, state="abandoned") for entry in _entries(session, other)]
    return sorted(listed, key=lambda entry: entry.source)


def remove(session: Session, table: Relation) -> None:
    """Take all of the role's triggers off a table, with its models' intermediates and the guards left with no use."""
    home, tree = schema.find(session), trees.inspect(session, [], table)[1]
    homes = [each for each in [home, *schema.abandoned(session, home)] if each.is_ready]
    removed = [_remove(session, each, tree) for each in homes] if tree else []
    if not any(removed):
        raise IncrementalError(f"{table.label} has no capture.", "`airflow incremental captures` lists them.")


def remove_all(session: Session) -> None:
    """Drop the role's private schemas, taking the triggers off one source at a time."""
    own = schema.find(session)
    for home in [*schema.abandoned(session, own), own]:
        if home.is_ready:
            _drop(session, home, session.rows(f"select id, source::regclass::text from {home.captures}"))
        # A role that could not make its schema again was given it by an administrator.
        keep = home is own and not home.may_create
        if home.is_ours and not installing.briefly(session, partial(_drop_schema, session, home, keep=keep)):
            raise _in_use(f"the schema {home.schema.label}")


def _remove(session: Session, home: Home, tree: Tree) -> bool:
    # One whose removal has begun is stopped, and still listed.
    chosen = f"select id from {home.captures} where source = {tree.root.oid}"
    captures = [(capture, tree.label) for (capture,) in session.rows(chosen)]
    guards = session.rows(f"""
        select id, source::regclass::text from {home.captures} guard
        where is_guard and id not in ({chosen}) and exists (
            select from {home.readers} r join {home.captures} c on c.id = any(r.captures)
            group by target_schema, target_name
            having bool_or(c.id = guard.id) and bool_and(c.source = {tree.root.oid}) filter (where not c.is_guard))""")
    models = _models(session, home, f"captures && array({chosen})")
    # The guards go first: once the capture is gone, the command cannot be repeated.
    _drop(session, home, [*guards, *captures])
    for model in models:
        installing.briefly(session, partial(pruning.drop_idle_intermediates, session, model))
    return bool(captures)


def _entries(session: Session, home: Home) -> list[Entry]:
    captures = [capture for capture in registry.read(session, home) if not capture.is_guard]
    found, _ = trees.inspect(session, [capture.source for capture in captures])
    return [_entry(session, home, capture, found.get(capture.source)) for capture in captures]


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


def _drop(session: Session, home: Home, captures: list[Row]) -> None:
    """Stop and drop captures, each given as its id and the name of its table."""

    def drop(capture: int) -> bool:
        session.later(f"set local lock_timeout = {installing.ASK_MILLISECONDS}")
        pruning.drop_capture(session, home, capture)
        return True

    for capture, _ in captures:
        registry.stop(session, home.schema, capture)
    for capture, label in captures:
        if not installing.briefly(session, partial(drop, capture)):
            raise _in_use(label)


def _drop_schema(session: Session, home: Home, *, keep: bool) -> bool:
    session.later(f"set local lock_timeout = {installing.ASK_MILLISECONDS}")
    if keep:
        schema.empty(session, home)
    else:
        session.execute(f"drop schema {home.schema} cascade")
    return True


def _in_use(label: str) -> IncrementalError:
    return IncrementalError(
        f"logging has stopped, but {label} is in use, so some triggers or logs could not be dropped.",
        "Run the command again when the transactions that use it have ended.",
        retryable=True,
    )
