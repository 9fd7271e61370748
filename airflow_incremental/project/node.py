"""One thing in a project's graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from jinja2 import Environment

from airflow_incremental.caching import cached_property
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.postgres.names import readings
from airflow_incremental.project.reading.files import File
from airflow_incremental.project.reading.package import Package
from airflow_incremental.project.reading.versions import Version

Kind = Literal[
    "model", "snapshot", "seed", "source", "test", "unit_test", "operation", "function",
    "exposure", "metric", "semantic_model", "saved_query",
]  # fmt: skip


class GenericTest(NamedTuple):
    """A use of a generic test, such as ``unique`` or ``dbt_utils.equality``."""

    macro: str
    arguments: Mapping[str, Any]


@dataclass(eq=False, repr=False)
class Node:
    """
    A model, snapshot, seed, source, function, test or hook.

    :param name: for a source, ``source.table``, and for a version of a model ``orders_v2``.
    :param yaml_path: words that lead to its line, if it is an entry in a YAML file.
    :param properties: its entry in the YAML file ``described_in``.
    :param owner: what a generic test is listed under, or the model of a unit test.
    :param schema: as it would be written in SQL. Likewise ``table``. Empty if ``problem`` keeps them unknown.
    :param position: its place in an order that puts parents first.
    :param problem: why it cannot run. That is an error only once it is selected.
    """

    kind: Kind
    name: str
    package: Package
    file: File
    environment: Environment
    source: str = ""
    yaml_path: tuple[str, ...] = ()
    properties: Mapping[str, Any] = field(default_factory=dict)
    described_in: File | None = None
    owner: Node | None = None
    generic: GenericTest | None = None
    version: Version | None = None
    config: dict[str, Any] = field(default_factory=dict)
    schema: str = ""
    table: str = ""
    parents: list[Node] = field(default_factory=list)
    children: list[Node] = field(default_factory=list)
    position: int = 0
    is_enabled: bool = True
    problem: IncrementalError | None = None

    def __deepcopy__(self, memo: object) -> Node:
        """Airflow copies tasks freely, and nothing changes a node once its project is read."""
        return self

    @cached_property
    def template(self) -> Template:
        if not self.yaml_path:
            return Template(self.source, self.environment, self.file.label, f"{self.file.path!a} {self.name}")
        blank_lines = "\n" * ((self.file.line_of(*self.yaml_path) or 1) - 1)
        return Template(f"{{#{blank_lines}#}}{self.source}", self.environment, self.file.label)

    @cached_property
    def fqn(self) -> tuple[str, ...]:
        """The path along which dbt_project.yml configures it."""
        is_block = self.kind == "snapshot" and not self.yaml_path
        return (self.package.name, *self.file.folders, *[self.file.stem] * is_block, *self._own_names)

    @property
    def unique_id(self) -> str:
        return f"{self.kind}.{self.package.name}.{'.'.join(self._own_names)}"

    @property
    def yaml_names(self) -> tuple[str, ...]:
        """The names that lead to its entry in a YAML file."""
        return self.yaml_path if self.kind == "source" else (self.version.model if self.version else self.name,)

    @property
    def _own_names(self) -> tuple[str, ...]:
        if self.version:
            return self.version.model, f"v{self.version.number}"
        # The unit tests of two models may share a name.
        return (str(self.properties.get("model")), self.name) if self.kind == "unit_test" else self.yaml_names

    @property
    def is_empty(self) -> bool:
        """Whether its file is blank. dbt passes over such a model or test."""
        return self.kind in ("model", "test") and self.file.suffix == "sql" and not self.source.strip()

    @property
    def is_ephemeral(self) -> bool:
        return self.kind == "model" and self.config.get("materialized") == "ephemeral"

    @property
    def is_built(self) -> bool:
        """Whether a run makes a table or a view of it."""
        return self.kind in ("model", "snapshot", "seed") and not self.is_ephemeral

    @property
    def is_defined(self) -> bool:
        """Whether a task of its own makes it: a table, a view or a function."""
        return self.is_built or self.kind == "function"

    @property
    def is_test(self) -> bool:
        return self.kind in ("test", "unit_test")

    @property
    def target(self) -> str:
        return f"{self.schema}.{self.table}"

    @property
    def folded_name(self) -> tuple[str, ...]:
        """The schema and the table as Postgres reads them."""
        return tuple(readings(name)[-1].text if name else "" for name in (self.schema, self.table))

    def facts(self) -> dict[str, Any]:
        """What a template sees as ``model``, and in ``graph``."""
        schema, table = self.folded_name
        source_name, name = ("", *self.yaml_names)[-2:]
        columns = self.properties.get("columns") or ()
        return {
            **{"name": name, "unique_id": self.unique_id, "resource_type": self.kind, "fqn": list(self.fqn)},
            **{"package_name": self.package.name, "source_name": source_name},
            "version": self.version and self.version.number,
            "latest_version": self.version and self.version.latest,
            **{"schema": schema, "alias": table or name, "identifier": table, "database": self.config.get("database")},
            "config": {"enabled": True, "tags": [], "meta": {}, **self.config},
            "tags": self.config.get("tags", []),
            "meta": self.config.get("meta", {}),
            "description": self.properties.get("description", ""),
            "columns": {column.get("name"): column for column in columns if isinstance(column, dict)},
            "path": "/".join((*self.file.folders, self.file.label.rpartition("/")[2])),
            "original_file_path": self.file.label.removeprefix(self.package.folder.label),
            "depends_on": {"nodes": [parent.unique_id for parent in self.parents]},
        }

    def place_of(self, word: str) -> str:
        """The file and the line where a setting or a name most likely stands."""
        places = [(self.file, self.yaml_path), (self.described_in, self.yaml_names), (self.package.file, ())]
        for file, yaml_path in places:
            if file and file.suffix != "csv" and file.line_of(*yaml_path, word):
                return file.place_of(*yaml_path, word)
        return self.file.label

    def unsupported(self, what: str, word: str, remedy: str = "") -> IncrementalError:
        return IncrementalError(
            f"{what} is not supported, at {self.place_of(word)}.",
            remedy or f"Leave it to dbt, with exclude={self.name!r}.",
            model=self.name,
        )
