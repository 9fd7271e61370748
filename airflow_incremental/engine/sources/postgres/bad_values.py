"""Finding the value at which a COPY from another Postgres database failed."""

from __future__ import annotations

from collections.abc import Sequence

from psycopg2 import errorcodes

from airflow_incremental.engine.sources.remote import SHOWN_CHARACTERS, SourceContext
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, commas, literal
from airflow_incremental.postgres.session import Session

BAD_LETTER = (errorcodes.CHARACTER_NOT_IN_REPERTOIRE, errorcodes.UNTRANSLATABLE_CHARACTER)


def locate(error: DatabaseError, source: Session, rows: str, columns: Sequence[Column], context: SourceContext) -> None:
    """Read the error's line again and offer the target each value. If it takes them all, that was another row."""
    assert error.line
    # As bytes, since the source may be unable to send the text. Materialized, so that LIMIT changes no plan.
    values = commas(f"encode(convert_to({column.name}::text, getdatabaseencoding()), 'hex')" for column in columns)
    found = source.rows(f"""
        with sent as materialized (select {commas(column.name for column in columns)} from {rows} as model)
        select getdatabaseencoding(), {values} from (select * from sent offset {error.line - 1} limit 1) refused""")
    if not found:
        return
    encoding, *stored = found[0]
    row: dict[Name, str | None] = {}
    for column, value in zip(columns, stored, strict=True):
        text = f"convert_from(convert(decode({literal(value)}, 'hex'), {literal(encoding)}, 'UTF8'), 'UTF8')"
        try:
            with context.session.savepoint():
                row[column.name] = context.session.value(
                    f"select left({text}, {SHOWN_CHARACTERS}), {text}::{column.type} is null"
                )
        except DatabaseError as refusal:
            if not refusal.is_about_values:
                raise
            row[column.name] = value and bytes.fromhex(value).decode(errors="backslashreplace")[:SHOWN_CHARACTERS]
            what = "a character that the target's encoding lacks"
            if refusal.code not in BAD_LETTER:
                what = f"a value that is not a valid {column.type} in the target's database"
            context.explain_value(
                error, column.name, what, "Clean it in the query, with replace(), nullif() or a cast."
            )
            error.row, error.sample = row, refusal.primary
