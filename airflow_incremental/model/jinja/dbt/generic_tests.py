"""dbt's four built-in tests. Each gives a query for the rows that fail."""

from __future__ import annotations

from collections.abc import Callable, Iterable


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


MACROS: dict[str, Callable[..., str]] = {
    macro.__name__: macro for macro in (test_not_null, test_unique, test_accepted_values, test_relationships)
}
