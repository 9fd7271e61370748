"""The tables that a query names."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from airflow_incremental.postgres.names import Name, Relation
from airflow_incremental.sql import parser
from airflow_incremental.sql.parser import Node


def named_in(sql: str) -> list[Relation | Name] | None:
    """List the tables and views that the SQL names, with or without a schema. None if it cannot be parsed."""
    statements = parser.parse(sql)
    if statements is None:
        return None
    return [
        Relation(Name(table["schemaname"]), Name(table["relname"])) if "schemaname" in table else Name(table["relname"])
        for table, cte in references(statements)
        if cte is None
    ]


def references(tree: Any) -> Iterator[tuple[Node, Node | None]]:
    """Each name in a FROM clause, with the CTE that it stands for if it is not a table's."""
    pending: list[tuple[Any, dict[str, Node]]] = [(tree, {})]
    while pending:
        node, ctes = pending.pop()
        if isinstance(node, list):
            pending += [(each, ctes) for each in node]
        elif isinstance(node, dict):
            if table := node.get("RangeVar"):
                yield table, None if "schemaname" in table else ctes.get(table["relname"])
            clause = node.get("withClause", {})
            own = [each["CommonTableExpr"] for each in clause.get("ctes", ())]
            visible = ctes | {cte["ctename"]: cte for cte in own} if own else ctes
            for cte in own:
                # Without RECURSIVE, a CTE sees only those before it.
                pending.append((cte, visible if clause.get("recursive") else ctes))
                ctes = ctes | {cte["ctename"]: cte}
            pending += [(value, visible) for key, value in node.items() if key != "withClause"]
