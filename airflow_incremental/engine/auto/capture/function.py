"""
The trigger function that writes a log.

A row of the log holds one or more rows of the source, as an array for each column. Its ``kind`` is ``i`` for inserted,
``d`` for deleted, ``o`` and ``n`` for the old and new side of an update, and ``t`` for a write that has no rows to show.
"""

from __future__ import annotations

from airflow_incremental.engine.auto.capture.registry import MARKERS, Capture, State
from airflow_incremental.engine.auto.capture.trees import Tree, oid_array
from airflow_incremental.postgres.names import commas, literal

# A statement's first rows get a log row each, since setting up aggregates would cost a small statement too much.
# The others are packed, which spares a large one a heap tuple and an index entry for each.
_SINGLE_ROWS = 16
_PACKED_ROWS = 1000
# A row with more bytes than this is not packed with others, which bounds the writer's memory.
_WIDE = 1000
# Small statements measure the log about once in this many.
_MEASURE_EVERY = 61

# lock_timeout is for the sequence, which cannot be asked for with NOWAIT. It also applies to the lock by which
# writers take turns to extend the log, so it cannot be much shorter. A cached plan would compile on every call.
_SETTINGS = "set search_path = pg_catalog, pg_temp set lock_timeout = '100ms' set jit = off"
# Values that are kept as text must read back the same, whatever the writer has set.
_TEXT_SETTINGS = """set datestyle = 'ISO' set intervalstyle = 'iso_8601' set extra_float_digits = 1
    set lc_monetary from current"""

_BODY = """
#variable_conflict use_column
declare
    written bigint := 1;
begin
    if pg_sequence_last_value({state}) is distinct from {logging} then
        return null;
    end if;
    lock table {log} in row exclusive mode nowait;
    {write}
    if written >= {single_rows} or date_part('microseconds', clock_timestamp())::int % {measure_every} = 0 then
        if pg_total_relation_size({log_name}) > {cap} then
            perform setval({state}, {full});
        end if;
    end if;
    return null;
exception when others then
    begin
        perform setval({state}, {failed});
    exception when others then
        begin
            if not exists (select from pg_largeobject_metadata where oid between '{marker}' and '{last_marker}') then
                perform lo_create(({marker} + pg_backend_pid() % {markers})::oid);
            end if;
        exception when others then
            null;
        end;
    end;
    return null;
end
"""


def definition(capture: Capture, tree: Tree) -> str:
    layout = capture.layout
    body = _BODY.format(
        state=literal(str(capture.sequence)),
        log=capture.log,
        log_name=literal(str(capture.log)),
        write=_note(capture) if capture.is_guard else _write(capture, tree),
        single_rows=_SINGLE_ROWS,
        measure_every=_MEASURE_EVERY,
        cap=layout.cap,
        logging=int(State.LOGGING),
        full=int(State.FULL),
        failed=int(State.FAILED),
        marker=layout.marker,
        last_marker=layout.marker + MARKERS - 1,
        markers=MARKERS,
    )
    has_text = any(column.as_text for column in layout.columns)
    check = f"{_children_check(capture)};" if _parents(tree) and not capture.is_guard else ""
    return f"""{check} create or replace function {capture.function}() returns trigger language plpgsql
        security definer {_SETTINGS} {_TEXT_SETTINGS if has_text else ""} as {literal(body)}"""


def _parents(tree: Tree) -> list[int]:
    return [member.oid for member in tree.members if member.had_children or member.kind == "p"]


def _children_check(capture: Capture) -> str:
    """
    Define a function that says whether some tables have no children but the known ones.

    It is declared immutable so that a writer's session calls it only when it plans. A plan that names a table as a
    regclass is made again whenever that table gains or loses a child.
    """
    return f"""create or replace function {capture.check}(parents regclass[], known oid[]) returns boolean language plpgsql immutable
        set search_path = pg_catalog, pg_temp as
        'begin return not exists (select from pg_inherits where inhparent = any(parents::oid[])
            and inhrelid <> all(known)); end'"""


def _note(capture: Capture) -> str:
    return f"insert into {capture.log} (xid, kind, size) values (pg_current_xact_id(), 't', 0);"


def _write(capture: Capture, tree: Tree) -> str:
    # Beside statement triggers, the row trigger is only for writers that fire none of those.
    by_row = "true" if capture.layout.by_row else "current_setting('session_replication_role') = 'replica'"
    return f"""if ({_may_log(capture, tree)}) is not true then
        raise exception 'the table or the privileges on it have changed';
    elsif tg_level = 'ROW' then
        if {by_row} then
            {_one_row(capture, tree, "old", "INSERT", "case tg_op when 'DELETE' then 'd' else 'o' end")}
            {_one_row(capture, tree, "new", "DELETE", "case tg_op when 'INSERT' then 'i' else 'n' end")}
        end if;
    elsif tg_op = 'UPDATE' then
        {_all_rows(capture, tree, o="old_rows", n="new_rows")}
    elsif tg_op = 'INSERT' then
        {_all_rows(capture, tree, i="new_rows")}
    elsif tg_op = 'DELETE' then
        {_all_rows(capture, tree, d="old_rows")}
    else
        {_note(capture)}
    end if;"""


def _may_log(capture: Capture, tree: Tree) -> str:
    """A transition table shows everything to a trigger, so the function checks what the role may read."""
    source = f"'{capture.source}'::oid"
    each = [f"has_column_privilege({source}, {column.number}::int2, 'select')" for column in capture.layout.columns]
    readable = " and ".join(each) or f"has_any_column_privilege({source}, 'select')"
    condition = f"(has_table_privilege({source}, 'select') or {readable}) and not row_security_active({source})"
    # A child that comes and goes between two runs leaves no trace in the catalog, but its rows would be in the log.
    if watched := commas(f"'{oid}'::regclass" for oid in _parents(tree)):
        condition += f" and {capture.check}(array[{watched}], {oid_array(capture.layout.members)})"
    return condition


def _one_row(capture: Capture, tree: Tree, record: str, unless: str, kind: str) -> str:
    logged = [column for column in tree.root.columns.values() if capture.logged(column.number)]
    if any(column.expression for column in logged):
        logged = list(tree.root.columns.values())
    fields = commas(f"{record}.{column.name}" for column in logged if not column.expression)
    row = commas(["pg_current_xact_id()", f'({kind})::"char"', 1, *(f"array[{v}]" for v in _values(capture, tree))])
    return f"if tg_op <> '{unless}' then {_insert(capture)} select {row} from (select {fields}) r; end if;"


def _all_rows(capture: Capture, tree: Tree, **tables: str) -> str:
    values = _values(capture, tree)
    names = [f"v{position}" for position in range(len(values))]
    width = " + ".join(f"coalesce(pg_column_size({name})::int8, 0)" for name in _unbounded(capture, names)) or "0"
    singles, packs = [], []
    for kind, table in tables.items():
        start = ["pg_current_xact_id()", f"'{kind}'::\"char\""]
        singles.append(
            f"(select {commas([*start, 1, *(f'array[{v}]' for v in values)])} from {table} r limit {_SINGLE_ROWS})"
        )
        packs.append(f"""{_insert(capture)} select {commas([*start, "count(*)", *(f"array_agg({n})" for n in names)])}
            from (select {commas(["row_number() over ()", *values])} from {table} r offset {_SINGLE_ROWS})
                numbered({commas(["n", *names])})
            group by case when {width} > {_WIDE} then -n else n / {_PACKED_ROWS} end;""")
    return f"""{_insert(capture)} {" union all ".join(singles)};
        get diagnostics written = row_count;
        if written >= {_SINGLE_ROWS} then
            {" ".join(packs)}
        end if;"""


def _unbounded(capture: Capture, names: list[str]) -> list[str]:
    small = ("bool", "int2", "int4", "int8", "float4", "float8", "date", "timestamp", "timestamptz", "uuid")
    types = [
        capture.layout.slots[column.slot].removeprefix("pg_catalog.").strip('"') for column in capture.layout.columns
    ]
    return [name for name, type_name in zip(names, types, strict=True) if type_name not in small]


def _insert(capture: Capture) -> str:
    slots = (f"c{column.slot}" for column in capture.layout.columns)
    return f"insert into {capture.log} ({commas(['xid', 'kind', 'size', *slots])})"


def _values(capture: Capture, tree: Tree) -> list[str]:
    """SQL for each logged column of the row ``r``, as its slot holds it."""
    by_number = {column.number: column for column in tree.root.columns.values()}
    values = []
    for logged in capture.layout.columns:
        column = by_number[logged.number]
        value = f"({column.expression})::{column.declared}" if column.expression else f"r.{column.name}"
        if logged.as_text:
            # A cast to text may be the user's own function. IS NULL would look into a composite value.
            values.append(f"case when num_nulls({value}) = 0 then concat({value}) end")
        else:
            values.append(f"{value}::{capture.layout.slots[logged.slot]}")
    return values
