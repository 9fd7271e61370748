"""dbt's ``results``, ``schemas`` and ``database_schemas``, from the reports of a DAG run's tasks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any

from airflow_incremental.model.jinja.dbt.environment import Lazy
from airflow_incremental.model.jinja.dbt.relations import TableReference
from airflow_incremental.model.jinja.macros import Library
from airflow_incremental.postgres.names import readings, split_table
from airflow_incremental.project.invocation.graph_facts import GraphFacts
from airflow_incremental.project.node import Node

# The last two can lead to any name.
_READING_WORDS = frozenset({"results", "schemas", "database_schemas", "graph", "context", "render"})


@dataclass(frozen=True)
class TaskEnd:
    """
    How a task ended.

    :param state: Airflow's.
    :param report: empty if it never ran, or was killed.
    """

    task_id: str
    nodes: Sequence[Node]
    state: str
    report: Mapping[str, Any]


class Document(dict[str, Any]):
    """Stands for one of dbt's objects. Jinja reads its keys as attributes."""

    def to_dict(self, **options: Any) -> dict[str, Any]:
        return dict(self)


class _NodeConfig(Document):
    def __missing__(self, key: str) -> None:
        """Unlike the one in ``graph``, a result's config has none for any key that it lacks."""


@dataclass(frozen=True)
class Timing:
    name: str
    started_at: datetime
    completed_at: datetime

    def to_dict(self, **options: Any) -> dict[str, str]:
        times = {name: f"{getattr(self, name).isoformat()}Z" for name in ("started_at", "completed_at")}
        return {"name": self.name, **times}


@dataclass(frozen=True)
class RunResult:
    node: Document
    thread_id: str
    status: str
    message: str | None = None
    failures: int | float | None = None
    adapter_response: Mapping[str, Any] = field(default_factory=dict)
    timing: Sequence[Timing] = field(default_factory=list)
    execution_time: float = 0

    @property
    def skipped(self) -> bool:
        return self.status == "skipped"

    def to_dict(self, **options: Any) -> dict[str, Any]:
        return {**vars(self), "node": self.node.to_dict(), "timing": [each.to_dict() for each in self.timing]}


def are_read(hooks: Iterable[Node], library: Library) -> bool:
    """Whether these hooks, or the macros that their words could stand for, may ask what the tasks did."""
    seen: set[str] = set()
    pending = [hook.source for hook in hooks if "{" in hook.source]
    while pending and seen.isdisjoint(_READING_WORDS):
        words = set(re.findall(r"\w+", pending.pop())) - seen
        seen |= words
        pending += [macro.source for word in words for macro in library.called(word)]
    return not seen.isdisjoint(_READING_WORDS)


def names_for_the_end(ends: Callable[[], Sequence[TaskEnd]], graph: GraphFacts) -> dict[str, Lazy]:
    """The names that only ``on-run-end`` has. ``ends`` is called when a hook mentions one."""

    @cache
    def results() -> list[RunResult]:
        return [result for end in ends() for result in _results_of(end, graph)]

    def database_schemas() -> list[tuple[str, str]]:
        built = (
            each.node
            for each in results()
            if each.status not in ("error", "fail", "skipped") and each.node["relation_name"]
        )
        return sorted({(node["database"], node["schema"]) for node in built})

    return {
        "results": Lazy(results),
        "database_schemas": Lazy(database_schemas),
        "schemas": Lazy(lambda: [schema for _, schema in database_schemas()]),
    }


def _results_of(end: TaskEnd, graph: GraphFacts) -> Iterator[RunResult]:
    for node in end.nodes:
        facts = Document(graph.of(node))
        facts |= {"identifier": facts["alias"], "config": _NodeConfig(facts["config"])}
        if reported := dict(end.report.get("results", {}).get(facts["unique_id"], {})):
            facts["compiled_code"] = reported.pop("compiled_code")
            if stored_in := reported.pop("stored_in", None):
                schema, table = (readings(str(part))[0].text for part in split_table(stored_in))
                name = TableReference.create(facts["database"], schema, table).render()
                facts |= {"schema": schema, "alias": table, "identifier": table, "relation_name": name}
            # dbt's times are in UTC, without a zone.
            start, compiled, stop = (
                datetime.fromisoformat(each).replace(tzinfo=None) for each in reported.pop("times")
            )
            timing = [Timing("compile", start, compiled), Timing("execute", compiled, stop)]
            yield RunResult(
                facts, end.task_id, **reported, timing=timing, execution_time=(stop - start).total_seconds()
            )
        elif end.state == "failed":
            yield RunResult(facts, end.task_id, "error", "The task was killed, or marked as failed.")
        elif end.state == "success":
            yield RunResult(
                facts, end.task_id, "pass" if node.is_test else "success", "The task was marked as a success."
            )
        else:
            yield RunResult(facts, end.task_id, "skipped")
