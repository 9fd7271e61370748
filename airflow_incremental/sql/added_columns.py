"""The columns that ALTER TABLE statements add to a table."""

from __future__ import annotations

import hashlib
import json
from typing import Any, NamedTuple

from airflow_incremental.postgres.names import Name, Relation
from airflow_incremental.sql import lexer, parser

_CONTYPES = {"CONSTR_CHECK": "c", "CONSTR_FOREIGN": "f", "CONSTR_PRIMARY": "p", "CONSTR_UNIQUE": "u"}


class AddedColumn(NamedTuple):
    """
    One ADD COLUMN.

    :param start: where the name stands in the SQL.
    :param is_guarded: it has IF NOT EXISTS.
    :param constraints: those that its definition holds, each as in ``pg_constraint.contype``.
    :param definition: its tree, with an empty DEFAULT if it has a ``default``.
    """

    name: Name
    start: int
    is_guarded: bool
    constraints: list[str]
    definition: parser.Node
    default: parser.Node | None

    @property
    def hashes(self) -> list[str]:
        """Those of the definition and of the default, however they are laid out."""
        trees = (json.dumps(_unplaced(tree), sort_keys=True) for tree in (self.definition, self.default))
        return [hashlib.sha256(tree.encode()).hexdigest()[:16] for tree in trees]

    @property
    def default_sql(self) -> str:
        """The default, as Postgres prints it."""
        return parser.deparse({"targetList": [{"ResTarget": {"val": self.default}}]}).removeprefix("SELECT ")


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
                clauses = {each["contype"]: each for each in parser.find(column, "Constraint")}
                kinds = [_CONTYPES[kind] for kind in clauses if kind in _CONTYPES]
                default = clauses.get("CONSTR_DEFAULT", {}).pop("raw_expr", None)
                is_guarded = command.get("missing_ok", False)
                found.append(AddedColumn(Name(column["colname"]), start, is_guarded, kinds, column, default))
    return sorted(found, key=lambda column: column.start)


def _unplaced(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {
            key: _unplaced(value) for key, value in tree.items() if not key.endswith(("location", "_start", "_end"))
        }
    return list(map(_unplaced, tree)) if isinstance(tree, list) else tree
