"""
Hashes of rows that MySQL and Postgres work out alike: SHA-256 of a line that both spell the same.

Each value stands there with its length, and NULL as a letter, so no two rows have one line.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from airflow_incremental.engine.sources.dbapi.dialect import Dialect, Output, chained
from airflow_incremental.engine.sources.hashes import Hashes, HashPair, kind_of, value_of
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name, commas
from airflow_incremental.postgres.types import TIMESTAMP, TIMESTAMPTZ

_HEX_DIGITS = 15
_FLOATS = ("real", "double precision")
_TIME_FORMATS = {
    TIMESTAMP.family: "date_format({}, '%Y-%m-%d %H:%i:%s.%f')",
    TIMESTAMPTZ.family: "date_format({}, '%Y-%m-%d %H:%i:%s.%f')",
    "interval": "time_format({}, '%H:%i:%s.%f')",
}


def pair(dialect: Dialect, outputs: Mapping[Name, Output]) -> HashPair:
    target = _InPostgres()
    return HashPair(_InMySQL(target.secret, dialect, outputs), target)


class _InPostgres(Hashes):
    def row(self, columns: Sequence[Column]) -> str:
        cells = (f"coalesce({_with_length(column, _spelled_by_postgres(column), '||')}, 'N')" for column in columns)
        line = chained("||", [f"'{self.secret.hex()}'", *cells])
        return f"('x' || encode(sha256(convert_to({line}, 'UTF8')), 'hex'))::bit({_HEX_DIGITS * 4})::bigint"


class _InMySQL(Hashes):
    def __init__(self, secret: bytes, dialect: Dialect, outputs: Mapping[Name, Output]) -> None:
        super().__init__(secret)
        self._dialect, self._outputs = dialect, outputs

    def row(self, columns: Sequence[Column]) -> str:
        cells = [f"'{self.secret.hex()}'"]
        for output in (self._outputs[column.name] for column in columns):
            value = self.name(output.column)
            cell = _with_length(output.column, _spelled_by_mysql(output, value), ",")
            cells.append(f"if({value} is null, 'N', concat({cell}))")
        digest = f"sha2(convert(concat({commas(cells)}) using utf8mb4), 256)"
        # A row that cannot be spelled matches none, so it is fetched, and that says what is wrong with it.
        return f"coalesce(cast(conv(left({digest}, {_HEX_DIGITS}), 16, 10) as signed), {self._seed('flawed')})"

    def name(self, column: Column) -> str:
        return self._dialect.quote(column.name)

    def quotient(self, column: Column, divisor: int) -> str:
        return f"({self.name(column)} div {divisor})"


def _with_length(column: Column, text: str, joiner: str) -> str:
    """The parts of a value's cell. A number or a time holds no separator, and so needs no length."""
    if column.type.is_number or column.type.is_time:
        return f"'=' {joiner} {text} {joiner} ';'"
    return f"':' {joiner} char_length({text}) {joiner} ':' {joiner} {text}"


def _spelled_by_postgres(column: Column) -> str:
    kind, value = kind_of(column.type), value_of(column)
    if kind in _FLOATS:
        return f"""case when {value} in (0, 'NaN', 'Infinity', '-Infinity') then {value}::text
            else {" || ':' || ".join(f"({part})::bigint" for part in _float_parts(f"{value}::float8"))} end"""
    if kind == TIMESTAMPTZ.family:
        return f"({value} at time zone 'utc')::text"
    if kind == "bytea":
        return f"encode({value}, 'hex')"
    # MySQL gives no other types, but the table may have them.
    is_known = kind in ("integer", "numeric", "text", "json", "date", *_TIME_FORMATS)
    return f"{value}::text" if is_known else f"row({value})::text"


def _spelled_by_mysql(output: Output, value: str) -> str:
    kind = kind_of(output.column.type)
    if kind in _FLOATS:
        parts = ", ':', ".join(f"cast({part} as signed)" for part in _float_parts(f"({value} + 0e0)"))
        return f"if({value} = 0, if({output.printed} like '-%', '-0', '0'), concat({parts}))"
    if kind in _TIME_FORMATS:
        return f"trim(trailing '.' from trim(trailing '0' from {_TIME_FORMATS[kind].format(value)}))"
    if kind == "bytea":
        return f"convert(lower(hex({value})) using utf8mb4)"
    # The sum drops the zeros of ZEROFILL.
    return f"({output.printed} + 0)" if output.column.type.is_number else output.printed


def _float_parts(value: str) -> tuple[str, str]:
    """
    Two whole numbers that give a float to its last bit, since the two databases print floats differently.

    The first is about half its exponent. Dividing by powers of two is exact, and leaves less than 2 ** 58.
    """
    half = f"floor(ln(abs({value})) * 7.2135e-1 + 6e-1)"
    return half, f"{value} / power(2, {half}) / power(2, {half}) * power(2, 56)"
