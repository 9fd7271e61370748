"""Which tasks a name in a param stands for: it is a task's id, or a model of a project, which may have no task."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_incremental.errors import IncrementalError, did_you_mean


class Choice:
    """:param models: the DAG's incremental tasks by id."""

    def __init__(self, param: str, name: str, models: Mapping[str, Any]) -> None:
        self._name = name
        self._models = models
        self._in_projects = {task_id: task for task_id, task in models.items() if hasattr(task, "project")}
        projects = {task.project for task in self._in_projects.values()}
        if own := self._in_projects.get(name):
            # Two groups may build one project for two tenants, and a task id means only its own.
            self._model = own.node.name
            self._projects = {project for project in projects if project.identity == own.project.identity}
        else:
            self._model = name
            self._projects = {project for project in projects if name not in models and project.named(name)}
        if name not in models and not self._projects:
            known = {*models, *(task.node.name for task in self._in_projects.values())}
            raise IncrementalError(
                f"{param} names {name!r}, which is not an incremental task of this DAG.",
                did_you_mean(name, sorted(known)),
            )

    def named(self) -> set[str]:
        return {self._name} if self._name in self._models else self._by_ref(with_descendants=False)

    def downstream(self) -> set[str]:
        found = self.named() | self._by_ref(with_descendants=True)
        tasks = next(iter(self._models.values())).dag.task_dict
        reached, level = set(found), found
        while level:
            level = {following for task_id in level for following in tasks[task_id].downstream_task_ids} - reached
            reached |= level
        # Within a project only ref() counts, since its tasks also wait for tests of models that they do not read.
        return found | reached - {name for name, task in self._in_projects.items() if task.project in self._projects}

    def _by_ref(self, *, with_descendants: bool) -> set[str]:
        nodes = {node for each in self._projects for node in each.named(self._model, with_descendants=with_descendants)}
        return {task_id for task_id, task in self._in_projects.items() if task.node in nodes}
