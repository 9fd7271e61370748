"""
``deleted_column`` and ``hard_deletes``: keys on which source and target disagree, but which the run did not read.

Those that the source still has are read after all. The rest are *gone*.
"""

from __future__ import annotations

from collections.abc import Callable

from airflow_incremental.engine.query import find_column
from airflow_incremental.engine.refetch import GONE, Refetcher
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.selection import EVERYTHING, Selection, is_set
from airflow_incremental.engine.strategies import keys
from airflow_incremental.engine.strategies.batch import STAGE
from airflow_incremental.engine.strategies.keys import KeyList
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options import HardDeletesOption
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Relation, commas, temporary

_SCANNED, _COMPARED, _FLAGGED = temporary("scanned"), temporary("compared"), temporary("flagged")
# Where a key was seen, one bit each: the table, the stage, and the source's list without and with its flag set.
_STORED, _READ, _LIVE, _SET = 1, 2, 4, 8


def find(sides: Refetcher, read: Callable[[], object], *, is_sifted: bool) -> KeyList | None:
    """
    Fill the stage, and return the stored keys that are gone.

    :param read: the run's own read. The source's keys are listed first, so that one which arrives meanwhile is staged.
    :param is_sifted: that read leaves out unchanged rows.
    """
    run, query = sides.run, sides.prepared.query
    option = run.options.hard_deletes if run.options.on_hard_delete != "ignore" else None
    flag = query.flag if sides.prepared.start.span else None
    if not (option or flag):
        read()
        return None
    sides.check_key(query.columns)
    with run.report.step("compare keys"):
        scanned, side = _scan(sides, option, is_sifted) if option else (STAGE, "")
    read()
    with run.report.step("compare keys"):
        if flag:
            _fetch_flagged(sides, flag)
        return _compare(sides, option, scanned, side) if option else None


def _scan(sides: Refetcher, option: HardDeletesOption, is_sifted: bool) -> tuple[Relation, str]:
    """List the source's keys. Returns the table that holds them, or is about to, and SQL for the bit of each."""
    query, into = sides.prepared.query, Into.temporary(_SCANNED)
    if option.keys_sql:
        with sides.reader(
            sides.run.model.render_option("keys_sql", option.keys_sql, incremental=False, is_query=True)
        ) as reader:
            found = [find_column("unique_key", n.text, reader.columns, "keys_sql does not return") for n in query.key]
            sides.check_key(reader.columns, "keys_sql")
            reader.copy(EVERYTHING, [reader.columns[name] for name in found], {}, into)
        return _SCANNED, str(_LIVE)
    if not is_sifted and sides.prepared.selection == EVERYTHING and sides.prepared.rendered.sql == sides.whole.sql:
        return STAGE, str(_READ)
    names = dict.fromkeys([*query.key, *([query.flag.name] if query.flag else [])])
    with sides.reader(sides.whole) as reader:
        reader.copy(EVERYTHING, query.named(list(names)), {}, into)
    return _SCANNED, f"case when {is_set(query.flag)} then {_SET} else {_LIVE} end" if query.flag else str(_LIVE)


def _fetch_flagged(sides: Refetcher, flag: Column) -> None:
    """A flag can be set without a new checkpoint value."""
    query = sides.prepared.query
    with sides.reader(sides.whole) as reader:
        reader.copy(Selection(flagged=flag), query.named(query.key), {}, Into.temporary(_FLAGGED))
    stored = keys.listed(sides.run.session, _FLAGGED, query.named(query.key)).rows_in(sides.table.relation, sides.key)
    sides.fetch(f"({stored}) except select {sides.key} from {STAGE}")


def _compare(sides: Refetcher, option: HardDeletesOption, scanned: Relation, side: str) -> KeyList | None:
    key, bits = sides.key, "coalesce(_incremental_ours, 0) | coalesce(_incremental_theirs, 0)"
    read = f"union all select {key}, {_READ} from {STAGE}" if scanned != STAGE else ""
    # The join sets aside, quickly, the many keys that agree. Grouping the rest then takes NULLs as equal.
    differing = f"""
        select {key}, bit_or(_incremental_bits) = {_STORED} as _incremental_gone, count(*) as _incremental_rows from (
            select {key}, {bits} as _incremental_bits
            from (select *, {_STORED} as _incremental_ours from ({sides.stored}) s) ours
            full join (select {key}, {side} as _incremental_theirs from {scanned}) theirs using ({key})
            where {bits} not in ({commas([_STORED | _READ, _STORED | _LIVE])})
            {read}
        ) seen group by {key} having bit_or(_incremental_bits) in ({commas([_STORED, _STORED | _SET, _LIVE])})"""
    if not sides.run.session.execute(Into.temporary(_COMPARED).filled_by(differing)):
        return None
    gone = sides.list_keys(GONE, f"select {key} from {_COMPARED} where _incremental_gone")
    if gone:
        _guard(sides, option, scanned)
    sides.fetch(f"select {key} from {_COMPARED} where not _incremental_gone")
    return gone


def _guard(sides: Refetcher, option: HardDeletesOption, scanned: Relation) -> None:
    lost, stored, has_rows = sides.run.session.row(f"""
        select (select sum(_incremental_rows) from {_COMPARED} where _incremental_gone),
            (select count(*) from ({sides.stored}) s), exists (select from {scanned})""")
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
