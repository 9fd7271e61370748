"""What a project has left in a database, and how that differs between two tools."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from airflow_incremental.engine.history import run_schema_comments
from benchmarks.engine.differential.play import Database

# Not the provider's own: its history, and the schema of auto's captures.
_RELATIONS = """
    select oid, oid::regclass::text, relkind, obj_description(oid, 'pg_class') from pg_class
    where relkind in ('r', 'p', 'v', 'm') and relname <> '_incremental_runs' and not relispartition
        and relnamespace::regnamespace::text !~ '^(pg_|_incremental_|information_schema$|held_back$)'"""
_COLUMNS = """
    select quote_ident(attname), format_type(atttypid, atttypmod), attnotnull, col_description(attrelid, attnum)
    from pg_attribute where attrelid = {} and attnum > 0 and not attisdropped order by attnum"""
# Without their names, which Postgres derives from that of the table in which each tool builds.
_CONSTRAINTS = "select pg_get_constraintdef(oid) from pg_constraint where conrelid = {} and contype <> 'n'"


@dataclass(frozen=True)
class Relation:
    """
    :param definition: a phrase each for its kind, its columns in their order, its constraints and its comments.
    :param compared: the columns that `rows` holds.
    """

    definition: Counter[str]
    compared: list[str]
    rows: Counter[tuple[Any, ...]]


Relations = dict[str, Relation]


def read(url: str, ignored: list[str]) -> Relations:
    """:param ignored: columns whose values are left out, each by its name or a pattern for `schema.table.column`."""
    found = {}
    with closing(Database(url)) as database:
        for oid, name, kind, comment in database.rows(_RELATIONS):
            columns = database.rows(_COLUMNS.format(oid))
            definition = [f"relkind {kind}", f"comment {run_schema_comments.without_note(comment)!r}"]
            definition += [constraint for (constraint,) in database.rows(_CONSTRAINTS.format(oid))]
            for number, (column, type_name, is_required, about) in enumerate(columns, 1):
                definition += [f"column {number} {column} {type_name}{' not null' * is_required}"]
                definition += [f"comment on {column} {about!r}"] * bool(about)
            compared = [
                column
                for column, *_ in columns
                if not any(each == column or fnmatchcase(f"{name}.{column}", each) for each in ignored)
            ]
            rows = database.rows(f"select {', '.join(f'{column}::text' for column in compared)} from {name}")
            found[name] = Relation(Counter(definition), compared, Counter(rows))
    return found


def differences(theirs: Relations, ours: Relations) -> Iterator[str]:
    for name in sorted(theirs.keys() ^ ours.keys()):
        yield f"only {'dbt has' if name in theirs else 'we have'} {name}"
    for name in sorted(theirs.keys() & ours.keys()):
        a, b = theirs[name], ours[name]
        if a.definition != b.definition:
            yield f"{name} has {[*a.definition - b.definition]} in dbt, and {[*b.definition - a.definition]} here"
        if a.compared == b.compared and a.rows != b.rows:
            only = a.rows - b.rows, b.rows - a.rows
            values = [[Counter(row[n] for row in rows.elements()) for n in range(len(a.compared))] for rows in only]
            differing = [column for column, x, y in zip(a.compared, *values, strict=True) if x != y]
            yield f"{name} has {only[0].total()} rows only in dbt and {only[1].total()} only here: {differing}"
