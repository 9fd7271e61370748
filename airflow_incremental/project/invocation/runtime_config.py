"""The little that packages read of dbt's own settings, as ``adapter.config`` or ``builtins.ref.config``."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from airflow_incremental.project.invocation.results import Document
from airflow_incremental.project.parsing.context import ProjectContext


class RuntimeConfig:
    def __init__(self, project: ProjectContext) -> None:
        self._project = project
        self.project_name = project.graph.root.name
        self.profile_name = project.target["profile_name"]
        self.target_name = project.target["name"]

    @property
    def version(self) -> Any:
        return self._project.graph.root.settings.get("version")

    @property
    def args(self) -> dict[str, Any]:
        return deepcopy(self._project.graph.root.section("flags"))

    @property
    def vars(self) -> Document:
        return Document(deepcopy(self._project.graph.root.section("vars")))

    @property
    def dependencies(self) -> dict[str, dict[str, Any]]:
        return {
            each.name: {"project_name": each.name, "version": each.settings.get("version")}
            for each in self._project.packages
        }
