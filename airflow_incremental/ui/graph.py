"""Which part of the graph a request asks for."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_incremental.monitoring import lineage
from airflow_incremental.monitoring.lineage import Node


def picked(nodes: Sequence[Node], centre: Node | None, dag_id: str, search: str, *, trouble: bool) -> list[Node]:
    """
    All that comes before and after the centre, or else the tables that match with their direct neighbours.

    :param trouble: only tables that are stopped or held back, with the failures upstream of them.
    """
    if centre:
        shown = lineage.upstream([centre]) | lineage.downstream([centre])
    else:
        shown = {node for node in nodes if _matches(node, dag_id, search)}
        if trouble:
            around = lineage.upstream(shown) | lineage.downstream(node for node in shown if node.is_stopped)
            shown = {node for node in around if node.is_stopped or node.is_held_back}
        else:
            shown |= {each for node in shown for each in (*node.parents, *node.children)}
    return [node for node in nodes if node in shown]


def _matches(node: Node, dag_id: str, search: str) -> bool:
    if node.table is None:
        return not dag_id and search.strip().casefold() in node.label.casefold()
    return node.table.matches(search) and (not dag_id or any(own == dag_id for own, _ in node.table.tasks))
