"""From a package's files to its nodes, none of them rendered yet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from jinja2 import Environment

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import documents
from airflow_incremental.model.jinja.rendering import versioned_name
from airflow_incremental.model.options.values import hook_items, listed
from airflow_incremental.model.seeds.file import SEED_QUERY
from airflow_incremental.project.listed_tests import ListedTests
from airflow_incremental.project.node import Kind, Node
from airflow_incremental.project.reading import jinja_scan, obstacles
from airflow_incremental.project.reading.files import File, composed
from airflow_incremental.project.reading.flags import Flags
from airflow_incremental.project.reading.package import Package, is_generic_test
from airflow_incremental.project.reading.properties import Properties
from airflow_incremental.project.reading.versions import Version, versions_of

# The nodes that have files, by their kind and the name of their file.
Named = Mapping[tuple[str, str], list[Node]]

_DESCRIBED: dict[str, Kind] = {
    "models": "model",
    "snapshots": "snapshot",
    "seeds": "seed",
    "data_tests": "test",
    "functions": "function",
}
_TABLES: tuple[Kind, ...] = ("model", "snapshot", "seed")
# A test's config keys that have a default, which dbt puts back before it applies a second entry's config.
_RESET_KEYS = ("enabled", "severity", "warn_if", "error_if", "fail_calc", "meta", "schema")


class Discovery:
    def __init__(self, environment: Environment, flags: Flags, properties: Properties, *, with_tests: bool) -> None:
        self._properties = properties
        self._flags = flags
        self._node = partial(Node, environment=environment)
        self._listed = ListedTests(environment, flags, properties)
        self._with_tests = with_tests

    def nodes(self, packages: list[Package]) -> list[Node]:
        """Every node of the project, which comes first, and of its packages."""
        nodes = [node for package in packages for node in self._of_files(package)]
        named: dict[tuple[str, str], list[Node]] = {}
        for node in nodes:
            named.setdefault((node.kind, node.name), []).append(node)
        for package in packages:
            with obstacles.stepping_over():
                nodes += self._operations(package)
            for file in package.yaml_files:
                nodes += self._of_yaml(package, file, named)
        # Only now is it known which files are versions of a model.
        models: dict[str, list[Node]] = {}
        for node in (node for node in nodes if node.kind == "model"):
            models.setdefault(node.yaml_names[0], []).append(node)
        for package in packages if self._with_tests else ():
            nodes += [test for file in package.yaml_files for test in self._listed.unit_tests(package, file, models)]
        for place in self._properties.unused_overrides():
            self._flags.warn("UnusedTables", f"the source at {place} overrides a source that the package lacks.")
        return nodes

    def _of_files(self, package: Package) -> Iterator[Node]:
        models = {file.label: file for file in package.files("model")}
        for file in ({file.label: file for file in package.files("snapshot")} | models).values():
            if file.suffix == "sql":
                with obstacles.stepping_over():
                    yield from self._of_sql(package, file, is_model=file.label in models)
        for file in package.files("function"):
            if file.suffix == "sql":
                with obstacles.stepping_over():
                    yield self._node("function", file.stem, package, file, source=file.text)
        yield from self._of_python("model", package)
        yield from self._of_python("function", package)
        yield from (
            self._node("seed", file.stem, package, file, source=SEED_QUERY)
            for file in package.files("seed")
            if file.suffix == "csv"
        )
        for file in package.files("test") if self._with_tests else ():
            if file.suffix == "sql" and not is_generic_test(file) and file.folders[:1] != ("fixtures",):
                yield self._node("test", file.stem, package, file, source=file.text)

    def _of_python(self, kind: Kind, package: Package) -> Iterator[Node]:
        for file in package.files(kind):
            if file.suffix == "py":
                node = self._node(kind, file.stem, package, file)
                node.problem = node.unsupported(f"a Python {kind}", "def")
                yield node

    def _of_sql(self, package: Package, file: File, *, is_model: bool) -> Iterator[Node]:
        blocks = list(jinja_scan.blocks(file, "snapshot")) if "snapshot" in file.text else []
        for block in blocks:
            blank_lines = "\n" * (block.line - 1 + block.header.count("\n"))
            yield self._node("snapshot", block.name, package, file, source=f"{{#{blank_lines}#}}{block.body}")
        if not blocks and is_model:
            if not file.text.strip():
                self._flags.mention(f"{file.label} is blank, so as in dbt it builds nothing.")
            yield self._node("model", file.stem, package, file, source=file.text)
        elif not blocks and file.text.strip() and "endsnapshot" not in file.text:
            self._flags.mention(f"{file.label} has no {{% snapshot %}} block, so as in dbt it builds nothing.")

    def _operations(self, package: Package) -> Iterator[Node]:
        for key in ("on-run-start", "on-run-end"):
            hooks = hook_items(package.settings.get(key) or [])
            for hook in hooks if isinstance(hooks, list) else [hooks]:
                assert package.file
                if not (isinstance(hook, dict) and isinstance(hook.get("sql"), str)):
                    raise IncrementalError(
                        f"{key} at {package.file.place_of(key)} cannot be {hook!r}.", "Give a list of SQL statements."
                    )
                yield self._node("operation", key, package, package.file, source=hook["sql"], yaml_path=(key,))

    def _of_yaml(self, package: Package, file: File, named: Named) -> Iterator[Node]:
        for key, kind in _DESCRIBED.items():
            for entry in self._properties.entries(package, file, key):
                with obstacles.stepping_over():
                    yield from self._describe(kind, entry, package, file, named)
        for source in self._properties.sources(package, file):
            with obstacles.stepping_over():
                yield from self._sources(package, file, source)

    def _describe(
        self, kind: Kind, entry: dict[str, Any], package: Package, file: File, named: Named
    ) -> Iterator[Node]:
        """Give an entry to the nodes that it names, and make the nodes that it declares."""

        def find(name: object, kind: Kind = kind) -> list[Node]:
            namesakes = named.get((kind, composed(str(name))), [])
            return [node for node in namesakes if node.package is package] or namesakes

        name = composed(str(entry["name"]))
        if kind == "snapshot" and "relation" in entry:
            query = documents.snapshot_query(entry, file.label)
            yield (node := self._node(kind, name, package, file, source=query, yaml_path=(name, "relation")))
            yield from self._attach(entry, [node], package, file)
        elif kind == "model" and entry.get("versions"):
            for version, own in versions_of({**entry, "name": name}, file):
                nodes = find(own["defined_in"]) or (find(name) if version.age == "latest" else [])
                yield from self._attach(own, nodes, package, file, version)
                if not nodes:
                    self._warn_of_missing(kind, own["defined_in"], file.place_of(name))
        elif nodes := find(name):
            yield from self._attach(entry, nodes, package, file)
        elif kind in _TABLES and (nodes := [node for other in _TABLES for node in find(name, other)]):
            cause = f"{file.place_of(name)} lists the {nodes[0].kind} {name} under {kind}s, so only its tests apply."
            self._flags.warn("WrongResourceSchemaFile", cause, f"Move it under {nodes[0].kind}s.")
            yield from self._tests(nodes[0], entry, package, file)
        elif self._with_tests or kind != "test":
            self._warn_of_missing(kind, name, file.place_of(name))

    def _attach(
        self, entry: Mapping[str, Any], nodes: list[Node], package: Package, file: File, version: Version | None = None
    ) -> Iterator[Node]:
        for node in nodes:
            if node.described_in and node.kind == "test":
                entry = _redescribed(node, entry, file)
            elif node.described_in:
                place = file.place_of(str(entry["name"]))
                raise IncrementalError(
                    f"{node.name} is described twice, in {node.described_in.label} and at {place}.",
                    "Merge the two entries.",
                )
            node.properties, node.described_in = entry, file
            if version:
                node.name, node.version = versioned_name(version.model, version.number), version
            yield from self._tests(node, entry, package, file)

    def _warn_of_missing(self, kind: str, name: str, place: str) -> None:
        self._flags.warn(
            "NoNodeForYamlKey",
            f"{place} describes the {kind} {name}, which does not exist.",
            "Its config and tests apply to nothing: correct the name, or remove the entry.",
        )

    def _sources(self, package: Package, file: File, source: Mapping[str, Any]) -> Iterator[Node]:
        for table in documents.entries(source, "tables", file.label):
            names = (str(source["name"]), str(table["name"]))
            node = self._node("source", ".".join(names), package, file, yaml_path=names)
            shared = {key: value for key, value in source.items() if key != "tables"}
            settings = (documents.section(each, "quoting", file.label) for each in (source, table))
            quoting = {key: value for each in settings for key, value in each.items() if value is not None}
            node.properties = {**table, "source": shared, "quoting": quoting}
            yield node
            yield from self._tests(node, node.properties, package, file)

    def _tests(self, owner: Node, described: Mapping[str, Any], package: Package, file: File) -> Iterable[Node]:
        return self._listed.data_tests(owner, described, package, file) if self._with_tests else ()


def _redescribed(test: Node, entry: Mapping[str, Any], file: File) -> dict[str, Any]:
    """dbt lets a singular test have several entries, though nothing else."""
    assert test.described_in
    config = documents.section(test.properties, "config", test.described_in.label)
    if later := documents.section(entry, "config", file.label):
        tags = [tag for each in (config, later) for tag in listed(each.get("tags") or [])]
        config = {key: value for key, value in config.items() if key not in _RESET_KEYS} | later | {"tags": tags}
    return {**entry, "config": config}
