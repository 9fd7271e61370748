"""SQLite, where a column may hold a value of any type in any row, and a time is a text."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from airflow_incremental.engine.sources.dbapi.dialect import (
    NO_CHARACTER,
    NUL,
    Connection,
    Dialect,
    Flaw,
    Output,
    chained,
)
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, commas
from airflow_incremental.postgres.types import TIMESTAMP, ColumnType

_TIME = re.compile(
    r"(\d{4})-(\d\d)-(\d\d)(?:[ T](\d\d):(\d\d)(?::(\d\d)(?:\.(\d{1,6})0*)?)?(?:Z|[+-]00:?00)?)?", re.ASCII
)
_REAL = "double precision"
_MIDNIGHT = " 00:00:00.000000"
_NUMBER = "when 'integer' then {0} when 'real' then _incremental_print({0})"
_MOMENT = "case typeof({0}) when 'text' then _incremental_time({0}) end"

# For each type: SQL that prints a value, or gives NULL for one of another kind; and an expression that makes it fit.
# A column with no declared type takes the first that all of its values fit.
_TYPES = {
    "bigint": ("case typeof({0}) when 'integer' then {0} end", "cast({0} as text)"),
    # SQLite itself prints only 15 digits.
    _REAL: ("case typeof({0}) when 'real' then _incremental_print({0}) end", "cast({0} as real)"),
    "numeric": (f"case typeof({{0}}) {_NUMBER} end", "cast({0} as text)"),
    "date": (f"case when length({{0}}) = 10 or {_MOMENT} like '%{_MIDNIGHT}' then {_MOMENT} end", "date({0})"),
    TIMESTAMP.base: (_MOMENT, "strftime('%Y-%m-%d %H:%M:%f', {0})"),
    "bytea": ("case typeof({0}) when 'blob' then '\\x' || hex({0}) end", "cast({0} as blob)"),
    "text": (f"case typeof({{0}}) {_NUMBER} when 'text' then {{0}} end", "hex({0})"),
    "boolean": ("case when typeof({0}) = 'integer' and {0} in (0, 1) then {0} end", "cast({0} as integer)"),
}
# SQLite's own rules of affinity, and then the names that it leaves to convention.
_DECLARED = {
    "INT": "bigint",
    "CHAR|CLOB|TEXT": "text",
    "BLOB": "bytea",
    "REAL|FLOA|DOUB": _REAL,
    "^(DATETIME|TIMESTAMP)": TIMESTAMP.base,
    "^DATE": "date",
    "^BOOL": "boolean",
    "^(DEC|NUM)": "numeric",
    "^(JSON|UUID|STRING)": "text",
}


class SQLite(Dialect):
    url = "sqlite://"
    lexicon = re.compile(
        r"""(?P<blank>\s+|--[^\n]*|/\*.*?(?:\*/|\Z))|'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^]]*]?|[\w$]+|.""", re.DOTALL
    )
    same = "is"
    is_file = True
    misread_offset = re.compile(r"\d:\d\d[+-]\d\d:\d\d")
    clock = "strftime('%Y-%m-%d %H:%M:%f', 'now')"
    definitions = "select name, sql from sqlite_master where type = 'view' and name collate nocase in ({words})"

    def __init__(self) -> None:
        # Inferring types reads all of the query's rows, and a run may open one query many times.
        self._inferred: dict[tuple[str, tuple[Name, ...]], dict[Name, str]] = {}

    def constant(self, text: str, column: Column) -> str:
        if column.type.is_number and not text.lstrip("-").isdigit():
            # SQLite's own reading of a decimal can be off by one bit.
            return f"_incremental_read({self.string(text)})"
        return super().constant(text, column)

    def checkpoint(self, text: str, column: Column) -> str:
        return self.constant(_shortest(text) if column.type.is_time else text, column)

    def between(self, output: Output, lowest: str, before: str | None) -> str:
        exactly = super().between(output, lowest, before)
        if not output.column.type.is_time:
            return exactly
        # The stored text can use an index, if each range has both ends. A value that is no time mostly sorts outside
        # this century, and is let through so that it fails the run. No end may look like a number.
        value, end = self.quote(output.column.name), f"'{before[:10]}U'" if before else "'21U'"
        ranges = [(self.checkpoint(lowest, output.column), end), ("-1e999", "'2000-'"), ("'21 U'", "x'ff'")]
        tests = (f"{value} between {low} and {high} and ({exactly}) is not 0" for low, high in ranges)
        return f"({' or '.join(tests)})"

    def joined(self, parts: Sequence[str]) -> str:
        return chained("||", parts)

    def line(self, parts: Sequence[str]) -> str:
        return f"coalesce({self.joined(parts)}, x'000a')"

    def prepare(self, driver: Any, connect: Callable[[], Any]) -> Callable[[], None]:
        driver.text_factory = bytes
        for name, function in (("print", repr), ("read", float), ("time", _time)):
            driver.create_function(f"_incremental_{name}", 1, function, deterministic=True)
        driver.create_function("_incremental_is_text", 2, _is_text, deterministic=True)
        interrupt: Callable[[], None] = driver.interrupt
        return interrupt

    def describe(self, connection: Connection, query: str, stored: Table | None) -> list[Output]:
        # Only a view tells the declared types, and only a table those of casts. Neither is in the database's file.
        connection.rows(f"create temp view _incremental_view as select * from {query}")
        connection.rows("create temp table _incremental_table as select * from _incremental_view limit 0")
        found = connection.rows("""
            select v.name, coalesce(nullif(nullif(upper(v.type), ''), 'BLOB'), t.type), v.type
            from pragma_table_info('_incremental_view') v join pragma_table_info('_incremental_table') t using (cid)
            order by cid""")
        connection.rows("drop view _incremental_view")
        connection.rows("drop table _incremental_table")
        # A subquery tells two columns of one name apart by a suffix.
        names = [Name(name) for name, _, _ in found]
        connection.context.check_names([Name(re.sub(r":\d+$", "", name.text)) for name in names])
        declared = {Name(name): _declared(affinity or written) for name, affinity, written in found}
        types = {name: kind or _stored(stored, name) for name, kind in declared.items()}
        unknown = tuple(name for name in names if types[name] is None)
        if (query, unknown) not in self._inferred:
            self._inferred[query, unknown] = _infer_types(self, connection, query, unknown)
        inferred = self._inferred[query, unknown]
        outputs = [self._output(name, types[name] or inferred[name], declared[name] is not None) for name in names]
        if any(token.text.lower() == "union" for token in self.tokens(query)):
            return [self._unrounded(each) if declared[each.column.name] == _REAL else each for each in outputs]
        return outputs

    def check_read(self, connection: Connection) -> None:
        """SQLite fails where it meets a limit."""

    def explain(self, error: BaseException) -> tuple[str, bool]:
        message = str(error)
        return message, isinstance(error, sqlite3.Error) and bool(re.search("locked|busy|interrupted|I/O", message))

    def _unrounded(self, output: Output) -> Output:
        """Refuse large values: a subquery makes reals of the integers that a UNION adds to a real column."""
        value = self.quote(output.column.name)
        is_suspect = f"abs({value}) between {2**53} and {2**63}"
        flaw = Flaw(is_suspect, "a number that a UNION may have rounded", f"+{value}")
        printed = f"case when not {is_suspect} then {output.printed} end"
        return replace(output, printed=printed, flaws=[flaw, *output.flaws])

    def _output(self, name: Name, kind: str, is_declared: bool) -> Output:
        value, column = self.quote(name), Column(name, ColumnType.of(kind))
        printed, cure = (template.format(value) for template in _TYPES[kind])
        flaws = [Flaw(f"({value} is not null and {printed} is null)", f"a value that is not a valid {kind}", cure)]
        compared = printed if column.type.is_time else value
        if kind == "text":
            compared = f"{value if is_declared else f'cast({printed} as text)'} collate binary"
            is_invalid = f"not _incremental_is_text(cast({value} as blob), (select encoding from pragma_encoding))"
            flaws.append(Flaw(f"instr({value}, char(0)) > 0", NUL, f"substr({value}, 1, length({value}))"))
            flaws.append(Flaw(is_invalid, NO_CHARACTER, cure))
        return Output(column, printed, compared, flaws)


def _infer_types(dialect: Dialect, connection: Connection, query: str, names: tuple[Name, ...]) -> dict[Name, str]:
    """The first type that fits all values of each column. With no values, or none that fits, it is text."""
    if not names:
        return {}
    fits = [
        f"min(case when {value} is not null then {printed.format(value)} is not null end)"
        for value in map(dialect.quote, names)
        for printed, _ in _TYPES.values()
    ]
    answers = iter(connection.rows(f"select {commas(fits)} from {query}")[0])
    fitting = {name: [kind for kind in _TYPES if next(answers)] for name in names}
    return {name: [*kinds, "text"][0] for name, kinds in fitting.items()}


def _declared(written: str) -> str | None:
    return next((kind for pattern, kind in _DECLARED.items() if re.search(pattern, written.upper())), None)


def _stored(table: Table | None, name: Name) -> str | None:
    """Keeping to the table's type spares reading the whole query, and keeps one run like the next."""
    column = table.columns.get(name) if table else None
    return column.type.base if column and column.type.base in _TYPES else None


def _is_text(value: bytes | None, encoding: str) -> bool:
    return not value or value.decode(encoding, "ignore").encode(encoding) == value


def _time(text: str) -> str | None:
    """One spelling, which sorts, for a time in UTC or with no zone."""
    if not (found := _TIME.fullmatch(text)):
        return None
    *whole, fraction = found.groups("0")
    year, month, day, hour, minute, second = map(int, whole)
    try:
        moment = datetime(year, month, day, hour, minute, second, int(fraction.ljust(6, "0")))
    except ValueError:
        return None
    return moment.isoformat(" ", "microseconds")


def _shortest(time: str) -> str:
    """No spelling of this time or of a later one sorts below this text."""
    return time.rstrip("0").removesuffix(".").removesuffix(":00").removesuffix(" 00:00")
