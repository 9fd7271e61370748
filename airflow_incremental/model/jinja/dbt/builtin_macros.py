"""
dbt's built-in macros, as Postgres spells them.

The cross-database ones give the types that dbt's own do. Each of the four tests gives a query for the rows that fail.
"""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from airflow_incremental.errors import IncrementalError, did_you_mean

# Each unit that datediff counts in terms of a larger one: that unit, and how many of this one it holds.
_PARTS = {
    "quarter": ("year", 4),
    "month": ("year", 12),
    "hour": ("day", 24),
    "minute": ("hour", 60),
    "second": ("minute", 60),
    "millisecond": ("minute", 60_000),
    "microsecond": ("minute", 60_000_000),
}


def dateadd(datepart: str, interval: object, from_date_or_timestamp: object) -> str:
    step = "3 month" if datepart == "quarter" else f"1 {datepart}"
    return f" {from_date_or_timestamp} + interval '{step}' * ({interval}) "


def datediff(first_date: object, second_date: object, datepart: str) -> str:
    """How many boundaries of the unit lie between the two. Weeks start on Sunday."""

    def change(of: str) -> str:
        return f"{of.replace('?', f'({second_date})')} - {of.replace('?', f'({first_date})')}"

    if datepart == "day":
        return f"({change('?::date')})"
    if datepart == "week":
        sundays = change("(?::date - date_part('dow', ?::date)::int)")
        # Going backwards to the same day of the week, dbt counts one week more, and its tables are to be matched.
        is_backwards = f"({first_date})::timestamp > ({second_date})::timestamp"
        return f"(({sundays}) / 7 - ({is_backwards} and ({change('?::date')}) % 7 = 0)::int)"
    if datepart != "year" and datepart not in _PARTS:
        raise IncrementalError(
            f"datediff cannot count in {datepart!r}.", did_you_mean(datepart, ["year", "week", "day", *_PARTS])
        )
    rest = change(f"floor(date_part('{datepart}', ?::timestamp))")
    if datepart == "year":
        return f"({rest})"
    larger, count = _PARTS[datepart]
    return f"({datediff(first_date, second_date, larger)} * {count} + {rest})"


def date_trunc(datepart: str, date: object) -> str:
    return f"date_trunc('{datepart}', {date})"


def last_day(date: object, datepart: str) -> str:
    return f"cast({dateadd('day', -1, dateadd(datepart, 1, date_trunc(datepart, date)))} as date)"


def date_spine(datepart: str, start_date: object, end_date: object) -> str:
    moment, count = dateadd(datepart, "step - 1", start_date), datediff(start_date, end_date, datepart)
    return f"""
        select {moment} as date_{datepart} from generate_series(1, {count}::bigint) as steps (step)
        where {moment} <= {end_date}
    """


def generate_series(upper_bound: int) -> str:
    return f" select n::float8 as generated_number from generate_series(1, {upper_bound}) as series (n) order by 1 "


def listagg(
    measure: object, delimiter_text: str = "','", order_by_clause: str | None = None, limit_num: int | None = None
) -> str:
    if limit_num:
        return f"array_to_string((array_agg({measure} {order_by_clause or ''}))[1:{limit_num}], {delimiter_text})"
    return f"string_agg({measure}, {delimiter_text} {order_by_clause or ''})"


def array_construct(inputs: Sequence[object] = (), data_type: str = "integer") -> str:
    return f"array[{', '.join(map(str, inputs))}]" if inputs else f"array[]::{data_type}[]"


def test_not_null(model: object, column_name: str) -> str:
    return f"select * from {model} where {column_name} is null"


def test_unique(model: object, column_name: str) -> str:
    return (
        f"select {column_name} as unique_field, count(*) as n_records from {model}\n"
        f"where {column_name} is not null group by 1 having count(*) > 1"
    )


def test_accepted_values(model: object, column_name: str, values: Iterable[object], quote: bool = True) -> str:
    # Not escaped: in a dbt project, a quote in a value is written doubled already.
    listed = ", ".join(f"'{value}'" if quote else str(value) for value in values)
    return (
        f"select * from (select {column_name} as value_field, count(*) as n_records from {model} group by 1) found\n"
        f"where value_field not in ({listed})"
    )


def test_relationships(model: object, column_name: str, to: object, field: str) -> str:
    return (
        f"select * from (select {column_name} as from_field from {model}) child where from_field is not null\n"
        f"and not exists (select from (select {field} as to_field from {to}) parent where to_field = from_field)"
    )


BUILT_IN: dict[str, Callable[..., Any]] = {
    **{macro.__name__: macro for macro in (dateadd, datediff, date_trunc, last_day, date_spine)},
    **{macro.__name__: macro for macro in (generate_series, listagg, array_construct)},
    **{macro.__name__: macro for macro in (test_not_null, test_unique, test_accepted_values, test_relationships)},
    "any_value": lambda expression: f"min({expression})",
    "array_append": lambda array, new_element: f"array_append({array}, {new_element})",
    "array_concat": lambda array_1, array_2: f"array_cat({array_1}, {array_2})",
    "bool_or": lambda expression: f"bool_or({expression})",
    "cast": lambda field, type: f" cast({field} as {type}) ",
    "safe_cast": lambda field, type: f" cast({field} as {type}) ",
    "cast_bool_to_text": lambda field: f" cast({field} as text) ",
    "concat": lambda fields: " || ".join(map(str, fields)),
    "current_timestamp": lambda: "now()",
    "current_timestamp_backcompat": lambda: " current_timestamp::timestamp ",
    "current_timestamp_in_utc_backcompat": lambda: " (current_timestamp at time zone 'utc')::timestamp ",
    "date": lambda year, month, day: f"to_date('{datetime.date(year, month, day)}', 'YYYY-MM-DD')",
    "equals": lambda expr1, expr2: f"({expr1} = {expr2})",
    "escape_single_quotes": lambda expression: str(expression).replace("'", "''"),
    "except": lambda: " except ",
    "intersect": lambda: " intersect ",
    "hash": lambda field: f"md5(cast({field} as text))",
    "length": lambda expression: f" length({expression})",
    "position": lambda substring_text, string_text: f" position({substring_text} in {string_text})",
    "replace": lambda field, old_chars, new_chars: f" replace({field}, {old_chars}, {new_chars}) ",
    "right": lambda string_text, length_expression: f" right({string_text}, {length_expression})",
    "split_part": lambda string_text, delimiter_text, part_number: (
        f" split_part({string_text}, {delimiter_text}, {part_number}) "
    ),
    "string_literal": lambda value: f"'{value}'",
    "type_bigint": lambda: "bigint",
    "type_boolean": lambda: "boolean",
    "type_float": lambda: "float",
    "type_int": lambda: "integer",
    "type_numeric": lambda: "numeric(28,6)",
    "type_string": lambda: "TEXT",
    "type_timestamp": lambda: "timestamp",
}
