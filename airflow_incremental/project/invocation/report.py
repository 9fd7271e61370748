"""What one task did, kept for the project's ``on-run-end`` hooks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cache
from typing import Any

from airflow_incremental.project.facts import unique_id
from airflow_incremental.project.invocation import notes
from airflow_incremental.project.invocation.graph_facts import GraphFacts
from airflow_incremental.project.invocation.results import TaskEnd
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import ProjectContext

# The entry of a task's template context for its report. No template can spell it.
REPORT = "task report"
FORMAT = 1


def now() -> datetime:
    return datetime.now(timezone.utc)


@dataclass
class _Rendering:
    started: datetime
    ended: datetime
    sql: str


@dataclass
class Report:
    """
    Collects it while the task runs.

    :param nodes: its model, or its tests in their order.
    :param earlier_notes: gives a copy of what earlier tasks have left in ``graph``.
    :param ends: tells how the project's other tasks have ended.
    :param returned: the model's figures, or the tests' outcomes.
    :param error: why the task failed.
    """

    nodes: Sequence[Node]
    earlier_notes: Callable[[], dict[str, Any]]
    ends: Callable[[], Sequence[TaskEnd]]
    returned: Any = None
    error: str | None = None
    _started: datetime = field(default_factory=now)
    _renderings: dict[Node, _Rendering] = field(default_factory=dict)
    _graph: GraphFacts | None = None
    _notes: dict[str, Any] | None = None

    @property
    def has_notes(self) -> bool:
        return bool(self._notes)

    def graph(self, project: ProjectContext, node: Node, database: Any) -> GraphFacts:
        """The ``graph`` for a rendering. Tests and hooks share one. A model is rendered several times, each afresh."""
        if node.kind not in ("test", "operation"):
            return GraphFacts(project, database, cache(self.earlier_notes))
        return self.shared_graph(project, database)

    def shared_graph(self, project: ProjectContext, database: Any) -> GraphFacts:
        self._graph = self._graph or GraphFacts(project, database, self._own_notes)
        return self._graph

    def rendered(self, node: Node, started: datetime, sql: str) -> None:
        first = self._renderings.setdefault(node, _Rendering(started, now(), sql))
        first.sql = sql

    def to_json(self, redact: Callable[[str], str]) -> dict[str, Any]:
        results, ended = {}, now()
        outcomes = self.returned if isinstance(self.returned, list) else ()
        starts = [self._renderings[node].started if node in self._renderings else None for node in self.nodes]
        start = self._started
        for index, node in enumerate(self.nodes):
            if index < len(outcomes):
                verdict = _of_test(node, outcomes[index])
            elif self.error is not None:
                verdict = {"status": "error", "message": self.error}
            elif node.kind == "function":
                verdict = _answered("success", "CREATE FUNCTION", -1)
            elif self.returned:
                verdict = _of_table(node, self.returned)
            else:
                continue
            # A test lasts until the next one is rendered.
            end = next(filter(None, starts[index + 1 :]), ended)
            rendering = self._renderings.get(node)
            results[unique_id(node)] = {
                **verdict,
                "message": verdict["message"] and redact(verdict["message"]),
                "compiled_code": rendering and redact(rendering.sql),
                "times": [each.isoformat() for each in (start, rendering.ended if rendering else start, end)],
            }
            start = end
        return {"format": FORMAT, "results": results, "notes": notes.dump(self._notes or {}, redact)}

    def _own_notes(self) -> dict[str, Any]:
        if self._notes is None:
            self._notes = self.earlier_notes()
        return self._notes


def _of_table(node: Node, figures: Mapping[str, Any]) -> dict[str, Any]:
    """In the words in which Postgres answers dbt."""
    rows, materialized = figures["rows_inserted"] + figures["rows_updated"], node.config.get("materialized")
    if materialized == "view":
        return _answered("success", "CREATE VIEW", -1)
    if materialized == "materialized_view":
        verb = "REFRESH" if figures["mode"] == "incremental" else "CREATE"
        return _answered("success", f"{verb} MATERIALIZED VIEW", -1)
    if node.kind == "seed":
        return _answered("success", "INSERT", rows)
    if materialized == "table" or figures["mode"] in ("create", "full_refresh"):
        return _answered("success", "SELECT", rows + figures["rows_unchanged"])
    return _answered("success", "MERGE" if node.config.get("incremental_strategy") == "merge" else "INSERT 0", rows)


def _of_test(node: Node, outcome: Mapping[str, Any]) -> dict[str, Any]:
    status, failures = outcome["status"], outcome["failures"]
    if status == "error":
        return {"status": status, "message": outcome["detail"]}
    message = None
    if status != "pass":
        condition = node.config.get("warn_if" if status == "warn" else "error_if") or "!= 0"
        message = f"Got {failures} result{'s' * (failures != 1)}, configured to {status} if {condition}"
    message = message and (outcome["detail"] if node.kind == "unit_test" else message)
    return {
        **_answered(status, "SELECT", 1),
        "message": message,
        "failures": failures,
        "stored_in": outcome["stored_in"],
    }


def _answered(status: str, command: str, rows: int) -> dict[str, Any]:
    message = command if rows < 0 else f"{command} {rows}"
    response = {"_message": message, "code": command.removesuffix(" 0"), "rows_affected": rows}
    return {"status": status, "message": message, "adapter_response": response}
