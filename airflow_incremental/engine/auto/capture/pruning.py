"""Deleting the log rows that every model has consumed, and removing the captures that none needs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from airflow_incremental.engine.auto.capture import registry, schema
from airflow_incremental.engine.auto.capture.registry import MARKERS, State
from airflow_incremental.engine.auto.capture.schema import Home
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import catalog, locks
from airflow_incremental.postgres.names import Name, Relation, literal
from airflow_incremental.postgres.session import Session

T = TypeVar("T")

# How long captures are kept for a model that has installed them and has not finished a run since.
_CLAIM_LIFE = "2 days"
_XID_RANGE = 2**32


def prune(session: Session, target: Relation) -> None:
    """Tidy up after a run. Whatever is locked or fails is left for the next time."""
    home = _unless_busy(session, partial(schema.find, session))
    if not home or not home.is_ready:
        return
    dropped, unneeded = _unless_busy(session, partial(_delete_consumed, session, home, target)) or ([], [])
    for model in dropped:
        _unless_busy(session, partial(_forget_dropped, session, home, model))
    if dropped:
        unneeded = _unless_busy(session, partial(_unneeded, session, home)) or []
    for capture in unneeded:
        # The log first, since the triggers cannot go while anybody uses the source.
        _unless_busy(session, partial(_drop_log, session, home, capture))
        _unless_busy(session, partial(drop_capture, session, home, capture))


def _drop_log(session: Session, home: Home, capture: int) -> None:
    registry.stop(session, home.schema, capture)
    session.execute(f"drop table if exists {registry.part(home.schema, 'log', capture)} cascade")


def drop_capture(session: Session, home: Home, capture: int) -> None:
    """Drop a stopped capture. Its triggers go with its function, which needs no right on their tables."""
    name = partial(registry.part, home.schema, capture=capture)
    session.execute(f"""
        drop function if exists {name("capture")}, {name("children")} cascade;
        drop table if exists {name("log")} cascade;
        drop sequence if exists {name("state")};
        select lo_unlink(m.oid) from {home.captures}, cast(layout->>'marker' as int8) marker, pg_largeobject_metadata m
        where id = {capture} and m.oid between marker::oid and (marker + {MARKERS - 1})::oid
            and case when lomowner = {home.role_oid} then lo_get(m.oid, 0, 1) = '' end;
        delete from {home.captures} where id = {capture}""")


def drop_idle_intermediates(session: Session, target: Relation) -> bool:
    """Drop a model's intermediates, and keep it from running until the transaction ends. False if it is running."""
    if not session.value(f"select pg_try_advisory_xact_lock({locks.RUN_LOCK_CLASS}, {locks.lock_key(str(target))})"):
        return False
    schema.drop_intermediates(session, target)
    return True


def _unless_busy(session: Session, work: Callable[[], T]) -> T | None:
    try:
        with session.transaction():
            session.later("set local lock_timeout = 1")
            return work()
    except IncrementalError:
        return None


def _delete_consumed(session: Session, home: Home, target: Relation) -> tuple[list[Relation], list[int]]:
    """Prune the model's logs. Returns the models whose tables are gone, and the captures that can go."""
    # A model's first run is not among the readers until it commits, so every open snapshot counts as one.
    # They are read first: a run that ends in between is then found among the readers.
    newest, snapshots = session.row("""
        select pg_snapshot_xmax(pg_current_snapshot())::text::int8, array(
            select backend_xmin::text::int8 from pg_stat_get_activity(null)
            where backend_xmin is not null and usesysid is not null
                and datid = (select oid from pg_database where datname = current_database()))""")
    oldest = min([newest, *(newest - (newest - xmin) % _XID_RANGE for xmin in snapshots if _precedes(xmin, newest))])
    readers = session.rows(f"""
        select target_schema, target_name, captures, horizon::text::int8, written_at < now() - interval '{_CLAIM_LIFE}',
            exists (select from pg_class where relname = target_name
                and relnamespace = (select oid from pg_namespace where nspname = target_schema))
        from {home.readers}""")
    horizons: dict[int, int] = {}
    mine, models, alive = set(), set(), set()
    for schema_name, name, captures, horizon, is_old, exists in readers:
        model = Relation(Name(schema_name), Name(name))
        models.add(model)
        if exists or not (horizon or is_old):
            alive.add(model)
        if model == target:
            mine.update(captures)
        for capture in captures if horizon else []:
            horizons[capture] = min(horizon, horizons.get(capture, oldest))
    unneeded = _unneeded(session, home)
    for capture in sorted(mine & horizons.keys() - set(unneeded)):
        # Two runs that end together would wait for each other's rows.
        log = registry.part(home.schema, "log", capture)
        session.later(f"""delete from {log} where xid < '{horizons[capture]}'
            and (select pg_try_advisory_xact_lock({schema.LOCK_CLASS + 1}, {capture % 2**31}))""")
    return list(models - alive), unneeded


def _precedes(xid: int, newest: int) -> bool:
    return (newest - xid) % _XID_RANGE < _XID_RANGE // 2


def _forget_dropped(session: Session, home: Home, model: Relation) -> None:
    if not drop_idle_intermediates(session, model):
        return
    if catalog.exists(session, model):
        # A run has made it again in the meantime.
        session.discard()
    else:
        session.execute(f"delete from {home.readers} where {registry.is_reader(model)}")


def _unneeded(session: Session, home: Home) -> list[int]:
    """The captures that have stopped or have no reader. They are found by name, so that none is left unlisted."""
    namespace = f"{literal(str(home.schema))}::regnamespace"
    rows = session.rows(f"""
        select id from (
            select substr(relname, 7)::int8, oid from pg_class
            where relname ~ '^state_[0-9]+$' and relnamespace = {namespace}
            union all
            select id, (select oid from pg_class where relname = ('state_' || id)::name and relnamespace = {namespace})
            from {home.captures}
        ) found(id, state)
        where id not in (select unnest(captures) from {home.readers}) or id not in (select id from {home.captures})
            or pg_sequence_last_value(state) is distinct from {State.LOGGING:d}
            or to_regclass({literal(f"{home.schema}.log_")} || id) is null
        group by id order by id""")
    return [capture for (capture,) in rows]
