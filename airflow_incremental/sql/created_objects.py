"""The indexes, constraints and other objects that statements put on a table."""

from __future__ import annotations

from airflow_incremental.postgres.names import Name, Relation
from airflow_incremental.sql import lexer, parser

PRIMARY_KEY = "primary key"

_WORDS = {"index", "constraint", "primary", "trigger", "policy", "rule", "statistics"}
# For each statement: the kind of object, and the fields with its table and its name.
_CREATES = {
    "IndexStmt": ("index", "relation", "idxname"),
    "CreateTrigStmt": ("trigger", "relation", "trigname"),
    "CreatePolicyStmt": ("policy", "table", "policy_name"),
    "RuleStmt": ("rule", "relation", "rulename"),
}


def named(sql: str, table: Relation) -> set[str]:
    """Those of which a table can have only one: each that has a name, as in "index by_day", and ``PRIMARY_KEY``."""
    # Most hooks need not wait for the parser's import.
    if not any(token.text.lower() in _WORDS for token in lexer.tokens(sql)):
        return set()
    tree = parser.parse(sql)
    found = {
        f"{kind} {statement[name]}"
        for node, (kind, relation, name) in _CREATES.items()
        for statement in parser.find(tree, node)
        if name in statement and _is_table(statement[relation], table)
    }
    for each in parser.find(tree, "CreateStatsStmt"):
        if "defnames" in each and any(_is_table(read, table) for read in parser.find(each["relations"], "RangeVar")):
            found.add(f"statistics {each['defnames'][-1]['String']['sval']}")
    for constraint in parser.find(_commands(tree, table, "AT_AddConstraint"), "Constraint"):
        if "conname" in constraint:
            found.add(f"constraint {constraint['conname']}")
        if constraint["contype"] == "CONSTR_PRIMARY":
            found.add(PRIMARY_KEY)
    return found


def required_columns(sql: str, table: Relation) -> set[Name]:
    """The columns that are made NOT NULL, also by a primary key."""
    tree = parser.parse(sql)
    added = parser.find(_commands(tree, table, "AT_AddConstraint"), "Constraint")
    keys = [key for each in added if each["contype"] == "CONSTR_PRIMARY" for key in each.get("keys", ())]
    names = [
        *(key["String"]["sval"] for key in keys),
        *(each["name"] for each in _commands(tree, table, "AT_SetNotNull")),
    ]
    return set(map(Name, names))


def _commands(tree: list[parser.Node] | None, table: Relation, kind: str) -> list[parser.Node]:
    altering = [each for each in parser.find(tree, "AlterTableStmt") if _is_table(each["relation"], table)]
    return [each for each in parser.find(altering, "AlterTableCmd") if each["subtype"] == kind]


def _is_table(written: parser.Node, table: Relation) -> bool:
    return Relation(Name(written.get("schemaname", table.schema.text)), Name(written["relname"])) == table
