"""
``deleted_column`` and ``hard_deletes``: keys on which source and target disagree, but which the run did not read.

Those that the source still has are read after all. The rest are gone.
"""

from __future__ import annotations

from typing import NamedTuple

from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.query import find_column
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import ALL_ROWS, RowFilter, is_set
from airflow_incremental.engine.table import keys
from airflow_incremental.engine.table.keys import KeyList
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options import HardDeletesOption
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Relation, commas, temporary

_LISTED, _COMPARED, _FLAGGED = temporary("listed"), temporary("compared"), temporary("flagged")
# Where a key was seen, one bit each: the table, the stage, and the source's list without and with its flag set.
_STORED, _READ, _LIVE, _SET = 1, 2, 4, 8


class SourceKeys(NamedTuple):
    """All the keys that the source has: a table that holds them, or is about to, and SQL for the bit of each."""

    option: HardDeletesOption
    relation: Relation
    bit: str


def list_source_keys(stage: Stage, table: Table, row_filter: RowFilter) -> SourceKeys | None:
    """List them if ``hard_deletes`` is set. Do so before the read, so that a key which arrives meanwhile is staged."""
    run, query, option = stage.run, stage.query, stage.run.options.hard_deletes
    if option is None or option.action == "ignore":
        return None
    with run.log.step("compare keys"):
        if option.keys_sql:
            rendered = run.model.render_option("keys_sql", option.keys_sql, incremental=False, is_query=True)
            with stage.open(rendered) as reader:
                key = [find_column("unique_key", n.text, reader.columns, "keys_sql does not return") for n in query.key]
                keys.check_comparable(query.key, table, reader.columns, "keys_sql")
                reader.copy(ALL_ROWS, [reader.columns[name] for name in key], {}, Into.temporary(_LISTED))
            return SourceKeys(option, _LISTED, str(_LIVE))
        if row_filter == ALL_ROWS and query.rendered.sql == stage.unfiltered.sql:
            return SourceKeys(option, stage.rows, str(_READ))
        names = dict.fromkeys([*query.key, *([query.flag.name] if query.flag else [])])
        with stage.open(stage.unfiltered) as reader:
            reader.copy(ALL_ROWS, query.named(list(names)), {}, Into.temporary(_LISTED))
    bit = f"case when {is_set(query.flag)} then {_SET} else {_LIVE} end" if query.flag else str(_LIVE)
    return SourceKeys(option, _LISTED, bit)


def reread_flagged(stage: Stage, table: Table, flag: Column) -> None:
    """Stage the rows of stored keys whose flag was set without a new checkpoint value."""
    key = stage.query.named(stage.query.key)
    with stage.run.log.step("compare keys"):
        with stage.open(stage.unfiltered) as reader:
            reader.copy(RowFilter(flagged=flag), key, {}, Into.temporary(_FLAGGED))
        stored = keys.listed(stage.run.session, _FLAGGED, key).rows_in(table.relation, stage.key)
        if unread := stage.unread("unread", stored):
            stage.reread(unread, [(stage.unfiltered, "true")])


def find_gone(stage: Stage, table: Table, source: SourceKeys, *, one_row_per_key: bool) -> KeyList | None:
    """List the stored keys that the source no longer has, and stage the rows of the others on which the two differ."""
    key, differing = stage.key, _differing_keys if one_row_per_key else _differing_counts
    with stage.run.log.step("compare keys"):
        if not stage.run.session.execute(Into.temporary(_COMPARED).filled_by(differing(stage, table, source))):
            return None
        _refuse_mass_delete(stage, table, source)
        gone = stage.list_keys("gone", f"select {key} from {_COMPARED} where _incremental_gone")
        if missed := stage.list_keys("missed", f"select {key} from {_COMPARED} where not _incremental_gone"):
            stage.reread(missed, [(stage.unfiltered, "true")])
    return gone


def _differing_keys(stage: Stage, table: Table, source: SourceKeys) -> str:
    """A query for the unread keys that only one side has, each with the number of stored rows that it loses."""
    key, bits = stage.key, "coalesce(_incremental_ours, 0) | coalesce(_incremental_theirs, 0)"
    is_gone = f"bit_or(_incremental_bits) = {_STORED}"
    # The join sets aside, quickly, the many keys that agree. Grouping the rest then takes NULLs as equal.
    return f"""
        select {key}, {is_gone} as _incremental_gone, count(*) * ({is_gone})::int as _incremental_lost from (
            select {key}, {bits} as _incremental_bits
            from (select *, {_STORED} as _incremental_ours from ({stage.live_keys(table)}) s) ours
            full join (select {key}, {source.bit} as _incremental_theirs from {source.relation}) theirs using ({key})
            where {bits} not in ({commas([_STORED | _READ, _STORED | _LIVE])})
            {_and_read(stage, source)}
        ) seen group by {key} having bit_or(_incremental_bits) in ({commas([_STORED, _STORED | _SET, _LIVE])})"""


def _differing_counts(stage: Stage, table: Table, source: SourceKeys) -> str:
    """The same for keys that rows share, which a join would pair each with each. Their number must agree too."""
    stored, live, flagged = (f"count(*) filter (where _incremental_bits = {bit})" for bit in (_STORED, _LIVE, _SET))
    if source.option.keys_sql:
        # It tells which keys there are, and not how many rows they have.
        live = f"case when {live} > 0 then greatest({stored}, 1) else 0 end"
    return f"""
        select {stage.key}, bit_or(_incremental_bits) = {_STORED} as _incremental_gone,
            greatest({stored} - {live} - {flagged}, 0) as _incremental_lost
        from (
            select *, {_STORED} as _incremental_bits from ({stage.live_keys(table)}) s
            union all select {stage.key}, {source.bit} from {source.relation}
            {_and_read(stage, source)}
        ) seen group by {stage.key} having bit_or(_incremental_bits) & {_READ} = 0 and {stored} <> {live}"""


def _and_read(stage: Stage, source: SourceKeys) -> str:
    return f"union all select {stage.key}, {_READ} from {stage.rows}" if source.relation != stage.rows else ""


def _refuse_mass_delete(stage: Stage, table: Table, source: SourceKeys) -> None:
    session, option = stage.run.session, source.option
    lost = session.value(f"select sum(_incremental_lost)::bigint from {_COMPARED}") if option.max_fraction < 1 else 0
    if not lost:
        return
    stored, has_rows = session.row(
        f"select (select count(*) from ({stage.live_keys(table)}) s), exists (select from {source.relation})"
    )
    if lost / stored > option.max_fraction:
        raise IncrementalError(
            f"{'' if has_rows else 'the source is empty: '}{lost:,} of {stored:,} rows are gone from the source, "
            f"which is more than the max_fraction of {option.max_fraction} that hard_deletes allows.",
            f"If the source is right, set hard_deletes={{'action': {option.action!r}, 'max_fraction': 1}}.",
        )
