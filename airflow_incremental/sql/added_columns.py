"""The columns that ALTER TABLE statements add to a table."""

from __future__ import annotations

from typing import NamedTuple

from airflow_incremental.postgres.names import Name, Relation
from airflow_incremental.sql import lexer, parser

_CONTYPES = {"CONSTR_CHECK": "c", "CONSTR_FOREIGN": "f", "CONSTR_PRIMARY": "p", "CONSTR_UNIQUE": "u"}


class AddedColumn(NamedTuple):
    """
    One ADD COLUMN.

    :param start: where the name stands in the SQL.
    :param is_guarded: it has IF NOT EXISTS.
    :param constraints: those that its definition holds, each as in ``pg_constraint.contype``.
    """

    name: Name
    start: int
    is_guarded: bool
    constraints: list[str]


def find(sql: str, table: Relation) -> list[AddedColumn]:
    """List them in the order of the text. There are none in SQL that cannot be parsed."""
    # Most hooks need not wait for the parser's import.
    if not any(token.text.lower() == "add" for token in lexer.tokens(sql)):
        return []
    found = []
    for statement in parser.find(parser.parse(sql), "AlterTableStmt"):
        altered = statement["relation"]
        if Relation(Name(altered.get("schemaname", table.schema.text)), Name(altered["relname"])) != table:
            continue
        for command in parser.find(statement, "AlterTableCmd"):
            if command["subtype"] == "AT_AddColumn":
                column = command["def"]["ColumnDef"]
                start = len(sql.encode()[: column["location"]].decode())
                kinds = [_CONTYPES.get(each["contype"]) for each in parser.find(column, "Constraint")]
                is_guarded = command.get("missing_ok", False)
                found.append(AddedColumn(Name(column["colname"]), start, is_guarded, list(filter(None, kinds))))
    return sorted(found, key=lambda column: column.start)
