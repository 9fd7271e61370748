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
from airflow_incremental.model.jinja.rendering import Rendered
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
        if row_filter == ALL_ROWS and query.rendered.sql == _unfiltered(stage).sql:
            return SourceKeys(option, stage.rows, str(_READ))
        names = dict.fromkeys([*query.key, *([query.flag.name] if query.flag else [])])
        with stage.open(_unfiltered(stage)) as reader:
            reader.copy(ALL_ROWS, query.named(list(names)), {}, Into.temporary(_LISTED))
    bit = f"case when {is_set(query.flag)} then {_SET} else {_LIVE} end" if query.flag else str(_LIVE)
    return SourceKeys(option, _LISTED, bit)


def reread_flagged(stage: Stage, table: Table, flag: Column) -> None:
    """Stage the rows of stored keys whose flag was set without a new checkpoint value."""
    key = stage.query.named(stage.query.key)
    with stage.run.log.step("compare keys"):
        with stage.open(_unfiltered(stage)) as reader:
            reader.copy(RowFilter(flagged=flag), key, {}, Into.temporary(_FLAGGED))
        stored = keys.listed(stage.run.session, _FLAGGED, key).rows_in(table.relation, stage.key)
        if unread := stage.unread("unread", stored):
            stage.reread(unread, [(_unfiltered(stage), "true")])


def find_gone(stage: Stage, table: Table, source: SourceKeys) -> KeyList | None:
    """List the stored keys that the source no longer has, and stage the rows of those that the table lacks."""
    key, bits = stage.key, "coalesce(_incremental_ours, 0) | coalesce(_incremental_theirs, 0)"
    read = f"union all select {key}, {_READ} from {stage.rows}" if source.relation != stage.rows else ""
    # The join sets aside, quickly, the many keys that agree. Grouping the rest then takes NULLs as equal.
    differing = f"""
        select {key}, bit_or(_incremental_bits) = {_STORED} as _incremental_gone, count(*) as _incremental_rows from (
            select {key}, {bits} as _incremental_bits
            from (select *, {_STORED} as _incremental_ours from ({stage.live_keys(table)}) s) ours
            full join (select {key}, {source.bit} as _incremental_theirs from {source.relation}) theirs using ({key})
            where {bits} not in ({commas([_STORED | _READ, _STORED | _LIVE])})
            {read}
        ) seen group by {key} having bit_or(_incremental_bits) in ({commas([_STORED, _STORED | _SET, _LIVE])})"""
    with stage.run.log.step("compare keys"):
        if not stage.run.session.execute(Into.temporary(_COMPARED).filled_by(differing)):
            return None
        if gone := stage.list_keys("gone", f"select {key} from {_COMPARED} where _incremental_gone"):
            _refuse_mass_delete(stage, table, source)
        if missed := stage.list_keys("missed", f"select {key} from {_COMPARED} where not _incremental_gone"):
            stage.reread(missed, [(_unfiltered(stage), "true")])
    return gone


def _unfiltered(stage: Stage) -> Rendered:
    """The query without the filter of its incremental branch, which would make rows look gone."""
    return stage.run.model.render(incremental=False)


def _refuse_mass_delete(stage: Stage, table: Table, source: SourceKeys) -> None:
    option = source.option
    lost, stored, has_rows = stage.run.session.row(f"""
        select (select sum(_incremental_rows) from {_COMPARED} where _incremental_gone),
            (select count(*) from ({stage.live_keys(table)}) s), exists (select from {source.relation})""")
    if not has_rows:
        raise IncrementalError(
            f"the source is empty, so hard_deletes would take all {stored:,} rows for gone.",
            "Check the source. If it is right, run without hard_deletes until it has rows again.",
        )
    if lost / stored > option.max_fraction:
        raise IncrementalError(
            f"{lost:,} of {stored:,} rows are gone from the source, which is more than the "
            f"max_fraction of {option.max_fraction} that hard_deletes allows.",
            f"If the source is right, set hard_deletes={{'action': {option.action!r}, 'max_fraction': 1}}.",
        )
