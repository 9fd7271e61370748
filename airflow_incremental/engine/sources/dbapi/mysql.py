"""MySQL and MariaDB."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from importlib import import_module
from typing import Any

from airflow_incremental.engine.sources.dbapi.dialect import NO_CHARACTER, NUL, Connection, Dialect, Flaw, Output
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, commas
from airflow_incremental.postgres.types import TIMESTAMP, TIMESTAMPTZ, ColumnType

_UNSIGNED_FLAG = 32
_NULL_TYPE = 6
_WIDE = "numeric(20,0)"
# By the protocol's type code: the type of a signed column, and of an unsigned one. Other codes are text or bytes.
_TYPES = {
    0: ("numeric",),
    1: ("smallint",),
    2: ("smallint", "integer"),
    3: ("integer", "bigint"),
    4: ("real",),
    5: ("double precision",),
    7: (TIMESTAMPTZ.base,),
    8: ("bigint", _WIDE),
    9: ("integer",),
    10: ("date",),
    11: ("interval",),
    12: (TIMESTAMP.base,),
    13: ("smallint",),
    14: ("date",),
    16: (_WIDE,),
    245: ("json",),
    246: ("numeric",),
}
# Shutdown, lock wait, deadlock, a killed or timed out statement, and a lost connection.
_PASSING = {1040, 1053, 1205, 1213, 1317, 1412, 1927, 1969, 2002, 2003, 2006, 2013, 2026, 2055, 3024, 4031}
_SETTINGS = (
    # Only in UTC does every TIMESTAMP print as a text of its own. A server's row limit would drop rows unseen.
    "set time_zone = '+00:00', sql_select_limit = 18446744073709551615, net_write_timeout = 3600",
    "set group_concat_max_len = 1073741824, sql_notes = 0",
    "set session transaction read only",
)
# With these warnings the server goes on, and sends a value or a result that is cut short.
_LOSSES = {
    1260: "Make that group_concat() shorter.",
    1301: "Raise the server's max_allowed_packet, or make that value shorter.",
    1931: "Raise that limit on the server, or keep the query within it.",
}
# Every byte that these can store stands for a Unicode character.
_UNICODE_CHARSETS = ("utf", "ucs", "latin1", "binary")


def _lexicon(modes: Sequence[str]) -> re.Pattern[str]:
    def quoted(quote: str, *, escapes: bool) -> str:
        return rf"{quote}(?:[^{quote}\\]+|\\.)*{quote}?" if escapes else f"{quote}[^{quote}]*{quote}?"

    escapes = "NO_BACKSLASH_ESCAPES" not in modes
    texts = [quoted("'", escapes=escapes), quoted('"', escapes=escapes and "ANSI_QUOTES" not in modes)]
    # The server runs what stands in /*! */.
    blank = r"(?P<blank>\s+|(?:#|--(?=\s|\Z))[^\n]*|/\*(?!M?!).*?(?:\*/|\Z))"
    return re.compile("|".join([blank, *texts, quoted("`", escapes=False), r"[\w$]+", "."]), re.DOTALL)


class MySQL(Dialect):
    """MySQL and MariaDB. ``client`` is the connection's extra that chooses the driver."""

    lexicon = _lexicon(())
    same = "<=>"
    misread_offset = re.compile(r"\d:\d\d(?!\+00:00)[+-]\d\d:\d\d")
    clock = "cast(utc_timestamp(6) as char)"
    # A view's text is empty without SHOW VIEW, and a function's unless it is the user's own. Then its time stands in.
    definitions = """
        select concat(table_schema, '.', table_name), view_definition from information_schema.views
        where table_name in ({words}) and (table_schema = database() or table_schema in ({words}))
        union all
        select concat(routine_schema, '.', routine_name, '()'), coalesce(routine_definition, cast(created as char))
        from information_schema.routines
        where routine_name in ({words}) and (routine_schema = database() or routine_schema in ({words}))"""

    def __init__(self, client: str | None) -> None:
        self._is_connector = client == "mysql-connector-python"
        self.url = "mysql+mysqlconnector://" if self._is_connector else "mysql+mysqldb://"
        self._listed_warnings = 0

    def as_postgres(self, sql: str) -> str:
        return super().as_postgres(sql).replace("||", "or")

    def string(self, text: str) -> str:
        # What a backslash means depends on sql_mode.
        return f"_utf8mb4 x'{text.encode().hex()}'" if "\\" in text else super().string(text)

    def constant(self, text: str, column: Column) -> str:
        if column.type.is_time:
            return f"timestamp'{text}'"
        if column.type.family == "real":
            # A FLOAT is compared as the double that it equals, not as the one that it prints like.
            return f"{struct.unpack('f', struct.pack('f', float(text)))[0]:.17e}"
        return super().constant(text, column)

    def joined(self, parts: Sequence[str]) -> str:
        return f"concat({commas(parts)})"

    def line(self, parts: Sequence[str]) -> str:
        return f"coalesce(cast(convert({self.joined(parts)} using utf8mb4) as binary), x'000a')"

    def prepare(self, driver: Any, connect: Callable[[], Any]) -> Callable[[], None]:
        with closing(driver.cursor()) as cursor:
            for setting in _SETTINGS:
                cursor.execute(setting)
            # MySQL keeps this one for administrators. check_read() copes with any value.
            with suppress(Exception):
                cursor.execute("set max_error_count = 65535")
            cursor.execute("select connection_id(), @@sql_mode, @@max_error_count")
            ((number, mode, self._listed_warnings),) = cursor.fetchall()
            # All that these add to a SELECT is warnings, which would crowd out the ones that matter.
            modes = [each for each in mode.split(",") if each not in ("ERROR_FOR_DIVISION_BY_ZERO", "TRADITIONAL")]
            if mode != ",".join(modes):
                cursor.execute(f"set sql_mode = '{','.join(modes)}'" if modes else "set sql_mode = 0")
        self.lexicon = _lexicon(modes)

        def interrupt() -> None:
            with closing(connect()) as other, closing(other.cursor()) as cursor:
                cursor.execute(f"kill query {number}")

        return interrupt

    def describe(self, connection: Connection, query: str, stored: Table | None) -> list[Output]:
        empty = f"select * from {query} as q limit 0"
        fields = connection.inspect(empty, self._fields)
        # Only the character set tells bytes from text. The outer join gives a row of NULLs to ask about.
        asked = commas(f"charset(q.{self.quote(name)})" for name, _, _ in fields)
        (charsets,) = connection.rows(f"select {asked} from (select 1) as one left join ({empty}) as q on true")
        return [self._output(*field, charset) for field, charset in zip(fields, charsets, strict=True)]

    def streaming_cursor(self, driver: Any) -> Any:
        if self._is_connector:
            return driver.cursor(buffered=False)
        return driver.cursor(import_module("MySQLdb.cursors").SSCursor)

    def check_read(self, connection: Connection) -> None:
        warnings = connection.rows("show warnings")
        for _, code, message in warnings:
            if code in _LOSSES:
                raise connection.context.error(
                    f"the server cut the result short: {message.rstrip('.')}.", _LOSSES[code]
                )
        if len(warnings) < self._listed_warnings:
            return
        ((count,),) = connection.rows("show count(*) warnings")
        if count > len(warnings):
            raise connection.context.error(
                f"the query gave {count:,} warnings, and the server lists only {len(warnings):,}. "
                "One of the others may say that it cut the result short.",
                "Write the query so that it gives fewer, or raise the server's max_error_count.",
                sample=f"The first is: {warnings[0][2]}" if warnings else "",
            )

    def explain(self, error: BaseException) -> tuple[str, bool]:
        code, message = error.args[:2] if len(error.args) > 1 else (None, error)
        return str(message), code in _PASSING

    def _fields(self, cursor: Any) -> list[tuple[Name, int, int]]:
        """Each column's name, type code and flags."""
        flags = [each[7] for each in cursor.description] if self._is_connector else cursor.description_flags
        return [(Name(each[0]), each[1], flag) for each, flag in zip(cursor.description, flags, strict=True)]

    def _output(self, name: Name, code: int, flags: int, charset: str) -> Output:
        types = _TYPES.get(code, ("bytea" if charset == "binary" and code != _NULL_TYPE else "text",))
        kind = ColumnType.of(types[-1 if flags & _UNSIGNED_FLAG else 0])
        value = printed = self.quote(name)
        flaws = []
        if kind.is_time:
            printed = f"concat({value}, '+00')" if kind == TIMESTAMPTZ else value
            is_void = f"0 in (year({value}), month({value}), day({value})) or day({value}) > day(last_day({value}))"
            cure = f"case when {is_void} then null else {value} end"
            flaws = [Flaw(f"({is_void})", "a zero or impossible date, which Postgres cannot store", cure)]
        elif kind.base in ("real", "double precision"):
            # By itself a FLOAT prints with six digits only. Outside JSON, MySQL rounds a double to 22 characters.
            printed = f"substring_index(substr(json_array({value} + 0e0), 2), ']', 1)"
        elif kind.base == _WIDE:
            printed = f"cast({value} as unsigned)"
        elif kind.base == "bytea":
            printed = self.joined([self.string("\\x"), f"hex({value})"])
        elif kind.base in ("text", "json"):
            printed = f"convert({value} using utf8mb4)"
            has_nul = f"instr(cast({printed} as binary), x'00') > 0"
            cure = f"replace({value}, char(0 using utf8mb4), '')"
            # Half of a surrogate pair, which MySQL converts to NULL and MariaDB lets through.
            is_invalid = f"if({printed} is null, {value} is not null, hex({printed}) regexp '^(..)*ED[AB]')"
            if not charset.startswith(_UNICODE_CHARSETS):
                # The conversion puts a question mark in place of a byte that is no character.
                is_invalid = f"char_length(replace({printed}, '?', '')) < char_length(replace({value}, '?', ''))"
                printed = f"if({is_invalid}, null, {printed})"
            flaws = [Flaw(has_nul, NUL, cure), Flaw(is_invalid, NO_CHARACTER, f"hex({value})")]
        if kind.base in ("bytea", "text", "json"):
            description = "a value too long for the server's max_allowed_packet, which you can raise"
            flaws.append(
                Flaw(f"length({value}) * 2 + 2 > @@max_allowed_packet", description, f"left({value}, 1000000)")
            )
        return Output(Column(name, kind, untyped=code == _NULL_TYPE), printed, value, flaws)
