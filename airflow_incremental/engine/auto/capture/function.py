"""
The trigger function that writes a log.

A row of the log holds one or more rows of the source, as an array for each column. Its ``kind`` is ``i`` for inserted,
``d`` for deleted, and ``o`` and ``n`` for the old and new side of an update. A note has no rows to show: ``t`` is for
a truncate or a write to a guarded table, ``x`` for such a write by a trigger, and ``m`` for a MERGE that may have moved
rows between partitions.

PL/pgSQL prepares each expression that it reaches once in every transaction, so a small statement reaches few of them.
"""

from __future__ import annotations

from airflow_incremental.engine.auto.capture.registry import MARKERS, Capture, State
from airflow_incremental.engine.auto.capture.trees import Tree, oid_array
from airflow_incremental.postgres.names import commas, literal

# A statement's first rows get a log row each, since setting up aggregates would cost a small statement too much.
# The others are packed, which spares a large one a heap tuple and an index entry for each.
_SINGLE_ROWS = 64
_PACKED_ROWS = 1000
# A row with more bytes than this is not packed with others, which bounds the writer's memory.
_WIDE = 1000
# Small statements measure the log about once in 61 times. random() would disturb a writer that has set a seed.
_NOW_AND_THEN = "date_part('microseconds', clock_timestamp())::int % 61 = 0"

# lock_timeout is for the sequence, which cannot be asked for with NOWAIT. It also applies to the lock by which
# writers take turns to extend the log, so it cannot be much shorter. With jit, a plan that was cached for a large
# statement would be compiled for every small one.
_SETTINGS = "set search_path = pg_catalog, pg_temp set lock_timeout = '100ms' set jit = off"
# Values that are kept as text must read back the same, whatever the writer has set.
_TEXT_SETTINGS = """set datestyle = 'ISO' set intervalstyle = 'iso_8601' set extra_float_digits = 1
    set lc_monetary from current"""

_BODY = """
#variable_conflict use_column
declare
    written bigint;
    callers text;
begin
    if (pg_sequence_last_value({state}) = {logging} and {surely_allowed}) is not true then
        if pg_sequence_last_value({state}) is distinct from {logging} then
            return null;
        elsif ({allowed}) is not true then
            raise exception 'the table or the privileges on it have changed';
        end if;
    end if;
    lock table only {log} in row exclusive mode nowait;
    {write}
    if pg_total_relation_size({log_name}) > {cap} then
        perform setval({state}, {full});
    end if;
    return null;
exception when others then
    begin
        perform setval({state}, {failed});
    exception when others then
        begin
            if not exists (
                select from pg_largeobject_metadata
                where oid between '{marker}' and '{last_marker}' and pg_get_userbyid(lomowner) = current_user
            ) then
                perform lo_create(({marker} + pg_backend_pid() % {markers})::oid);
            end if;
        exception when others then
            null;
        end;
    end;
    return null;
end
"""

# Declared immutable so that a writer's session calls it only when it plans. A plan that names a table as a regclass
# is made again whenever that table gains or loses a child.
_CHILDREN_CHECK = """
    create or replace function {name}(parents regclass[], known oid[]) returns boolean
    language plpgsql immutable set search_path = pg_catalog, pg_temp as $$ begin
        return not exists (select from pg_inherits where inhparent = any(parents::oid[]) and inhrelid <> all(known));
    end $$
"""


def definition(capture: Capture, tree: Tree) -> str:
    """SQL that defines the trigger function and, for a source, its check for new children."""
    layout, log = capture.layout, capture.newest_log
    surely_allowed, allowed = ("true", "true") if capture.is_guard else _conditions(capture, tree)
    body = _BODY.format(
        state=literal(str(capture.sequence)),
        surely_allowed=surely_allowed,
        allowed=allowed,
        log=log,
        log_name=literal(str(log)),
        write=_guard_note(capture) if capture.is_guard else _write(capture, tree),
        cap=layout.cap,
        logging=int(State.LOGGING),
        full=int(State.FULL),
        failed=int(State.FAILED),
        marker=layout.marker,
        last_marker=layout.marker + MARKERS - 1,
        markers=MARKERS,
    )
    has_text = any(column.storage is None for column in layout.columns)
    return f"""{"" if capture.is_guard else _CHILDREN_CHECK.format(name=capture.check)};
        create or replace function {capture.function}() returns trigger language plpgsql security definer
        {_SETTINGS} {_TEXT_SETTINGS if has_text else ""} as {literal(body)}"""


def _conditions(capture: Capture, tree: Tree) -> tuple[str, str]:
    """
    SQL for whether rows may be logged: a quick test that is enough, and the whole one.

    A transition table shows everything to a trigger, so the function checks what the role may read. It also checks for
    a new child, which could go again before the next run and leave no trace but its rows in the log.
    """
    source, layout = f"'{capture.source}'::oid", capture.layout
    parents = commas(f"'{m.oid}'::regclass" for m in tree.members if m.kind == "p" or not m.is_partition)
    members = oid_array(layout.members)
    # A dump of the table, restored under another name, brings the triggers along.
    rest = f"tg_relid = any({members}) and not row_security_active({source})"
    rest += f" and {capture.check}(array[{parents}]::regclass[], {members})"
    each = [f"has_column_privilege({source}, {column.number}::int2, 'select')" for column in layout.columns]
    readable = " and ".join(each) or f"has_any_column_privilege({source}, 'select')"
    return f"has_table_privilege({source}, 'select') and {rest}", f"{readable} and {rest}"


def _note(capture: Capture, kind: str) -> str:
    return f"insert into {capture.newest_log} (xid, kind, size) values (pg_current_xact_id(), '{kind}', 0);"


def _guard_note(capture: Capture) -> str:
    return f"if pg_trigger_depth() > 1 then {_note(capture, 'x')} else {_note(capture, 't')} end if;"


def _write(capture: Capture, tree: Tree) -> str:
    # Beside statement triggers, the row trigger is only for writers that fire none of those.
    by_row = "true" if capture.layout.by_row else "current_setting('session_replication_role') = 'replica'"
    # The trigger's name tells both the event and the level.
    stem = capture.trigger_stem
    return f"""if tg_name = '{stem}_update' then
        {_check_moves(capture, tree, is_update=True)}
        {_all_rows(capture, tree, o="old_rows", n="new_rows")}
    elsif tg_name = '{stem}_insert' then
        {_all_rows(capture, tree, i="new_rows")}
    elsif tg_name = '{stem}_delete' then
        {_check_moves(capture, tree, is_update=False)}
        {_all_rows(capture, tree, d="old_rows")}
    elsif tg_name = '{stem}_row' then
        if {by_row} then
            {_one_row(capture, tree, "old", "INSERT", "case tg_op when 'DELETE' then 'd' else 'o' end")}
            {_one_row(capture, tree, "new", "DELETE", "case tg_op when 'INSERT' then 'i' else 'n' end")}
        end if;
        if not {_NOW_AND_THEN} then
            return null;
        end if;
    else
        {_note(capture, "t")}
    end if;"""


def _check_moves(capture: Capture, tree: Tree, *, is_update: bool) -> str:
    """
    Leave a note if the statement may be a MERGE that moved rows between partitions.

    Postgres leaves those rows out of an update's transition tables. A move deletes from a partition, which sets a
    flag. Nothing tells a trigger what its statement is, so all but what reads as something else counts as a MERGE.
    """
    if tree.root.kind != "p":
        return ""
    flag = literal(capture.deletion_flag)
    note = f"""elsif callers !~* E'^[^\\\\n]*\\\\nSQL statement "[[:space:]]*update' then {_note(capture, "m")}"""
    return f"""if current_setting({flag}, true) = 'on' then
            get diagnostics callers = pg_context;
            if strpos(callers, chr(10)) = 0 and current_query() !~* '[[:<:]](merge|execute)[[:>:]]' then
                perform set_config({flag}, '', true);
            {note if is_update else ""}
            end if;
        end if;"""


def _one_row(capture: Capture, tree: Tree, record: str, unless: str, kind: str) -> str:
    logged = [column for column in tree.root.columns.values() if capture.logged(column.number)]
    if any(column.expression for column in logged):
        logged = list(tree.root.columns.values())
    fields = commas(f"{record}.{column.name}" for column in logged if not column.expression)
    row = commas([f'({kind})::"char"', 1, *(f"array[{value}]" for value in _values(capture, tree))])
    return f"if tg_op <> '{unless}' then {_insert(capture)}, {row} from (select {fields}) r; end if;"


def _all_rows(capture: Capture, tree: Tree, **tables: str) -> str:
    values, columns = _values(capture, tree), capture.layout.columns
    names = [f"c{column.number}" for column in columns]
    rows = " union all ".join(
        f"""select {commas([f"'{kind}'::" + '"char"', *values])} from {table} r""" for kind, table in tables.items()
    )
    rows = f"({rows}) changed({commas(['kind', *names])})"
    sizes = [f"coalesce(pg_column_size(c{column.number})::int8, 0)" for column in columns if column.may_be_long]
    return f"""{_insert(capture)}, {commas(["kind", 1, *(f"array[{name}]" for name in names)])}
        from {rows} limit {_SINGLE_ROWS};
        get diagnostics written = row_count;
        if written < {_SINGLE_ROWS} and not {_NOW_AND_THEN} then
            return null;
        elsif written = {_SINGLE_ROWS} then
            {_insert(capture)}, {commas(["kind", "count(*)", *(f"array_agg({name})" for name in names)])}
            from (select row_number() over () as n, * from {rows} offset {_SINGLE_ROWS}) numbered
            group by case when {" + ".join(sizes) or 0} > {_WIDE} then -n else n / {_PACKED_ROWS} end, kind;
            get diagnostics written = row_count;
            if written <= 2 and not {_NOW_AND_THEN} then
                return null;
            end if;
        end if;"""


def _insert(capture: Capture) -> str:
    names = commas(["xid", "kind", "size", *(f"c{column.number}" for column in capture.layout.columns)])
    return f"insert into {capture.newest_log} ({names}) select pg_current_xact_id()"


def _values(capture: Capture, tree: Tree) -> list[str]:
    """SQL for each logged column of the row ``r``, as the log holds it."""
    by_number = {column.number: column for column in tree.root.columns.values()}
    values = []
    for logged in capture.layout.columns:
        column = by_number[logged.number]
        value = f"({column.expression})::{column.declared}" if column.expression else f"r.{column.name}"
        # A cast to text may be the user's own function. IS NULL would look into a composite value.
        as_text = f"case when num_nulls({value}) = 0 then concat({value}) end"
        values.append(f"{value}::{logged.storage}" if logged.storage else as_text)
    return values
