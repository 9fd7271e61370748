"""From a package's files to its nodes, none of them rendered yet."""

from __future__ import annotations

import hashlib
import logging
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from jinja2 import Environment

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import documents
from airflow_incremental.model.options.values import hook_items
from airflow_incremental.model.seeds.file import SEED_QUERY
from airflow_incremental.postgres.names import MAX_NAME_BYTES
from airflow_incremental.project.node import GenericTest, Kind, Node
from airflow_incremental.project.reading import jinja_scan, obstacles
from airflow_incremental.project.reading.files import File, composed
from airflow_incremental.project.reading.flags import Flags
from airflow_incremental.project.reading.package import Package, is_generic_test
from airflow_incremental.project.reading.properties import Properties
from airflow_incremental.project.reading.versions import Version, is_included, versioned_name, versions_of

log = logging.getLogger(__name__)

GENERIC_TEST = "generic_test"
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
# dbt also takes these beside a test's arguments.
_TEST_SETTINGS = frozenset(
    "severity tags enabled where limit warn_if error_if fail_calc store_failures store_failures_as meta database "  # noqa: SIM905
    "schema alias".split()
)


class Discovery:
    def __init__(self, environment: Environment, flags: Flags, properties: Properties, *, with_tests: bool) -> None:
        self._properties = properties
        self._flags = flags
        self._node = partial(Node, environment=environment)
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
            nodes += [test for file in package.yaml_files for test in self._unit_tests(package, file, models)]
        for place in self._properties.unused_overrides():
            self._flags.warn("UnusedTables", f"the source at {place} overrides none that the package declares.")
        return nodes

    def _of_files(self, package: Package) -> Iterator[Node]:
        models = {file.label: file for file in package.files("model")}
        for file in ({file.label: file for file in package.files("snapshot")} | models).values():
            if file.suffix == "sql":
                with obstacles.stepping_over():
                    yield from self._of_sql(package, file, is_model=file.label in models)
        for file in package.files("function"):
            if file.suffix == "sql":
                yield self._node("function", file.stem, package, file, source=file.text)
        for kind in ("model", "function"):
            for node in (
                self._node(kind, file.stem, package, file) for file in package.files(kind) if file.suffix == "py"
            ):
                node.problem = node.unsupported(f"a Python {kind}", "def")
                yield node
        yield from (
            self._node("seed", file.stem, package, file, source=SEED_QUERY)
            for file in package.files("seed")
            if file.suffix == "csv"
        )
        for file in package.files("test") if self._with_tests else ():
            if file.suffix == "sql" and not is_generic_test(file) and file.folders[:1] != ("fixtures",):
                yield self._node("test", file.stem, package, file, source=file.text)

    def _of_sql(self, package: Package, file: File, *, is_model: bool) -> Iterator[Node]:
        blocks = list(jinja_scan.blocks(file, "snapshot")) if "snapshot" in file.text else []
        for block in blocks:
            blank_lines = "\n" * (block.line - 1 + block.header.count("\n"))
            yield self._node("snapshot", block.name, package, file, source=f"{{#{blank_lines}#}}{block.body}")
        if not blocks and is_model:
            yield self._node("model", file.stem, package, file, source=file.text)
        elif not blocks and file.text.strip() and "endsnapshot" not in file.text:
            log.warning("%s has no {%% snapshot %%} block, so as in dbt it builds nothing.", file.label)

    def _operations(self, package: Package) -> Iterator[Node]:
        for key in ("on-run-start", "on-run-end"):
            hooks = hook_items(package.settings.get(key) or [])
            for hook in hooks if isinstance(hooks, list) else [hooks]:
                assert package.file
                if not (isinstance(hook, dict) and isinstance(hook.get("sql"), str)):
                    raise IncrementalError(f"{key} at {package.file.place_of(key)} cannot be {hook!r}.", "List SQL.")
                yield self._node("operation", key, package, package.file, source=hook["sql"], yaml_path=(key,))

    def _of_yaml(self, package: Package, file: File, named: Named) -> Iterator[Node]:
        for key, kind in _DESCRIBED.items():
            for entry in self._properties.entries(package, file, key):
                with obstacles.stepping_over():
                    yield from self._describe(kind, entry, package, file, named)
        for source in self._properties.sources(package, file):
            with obstacles.stepping_over():
                yield from self._sources(package, file, source)

    def _unit_tests(self, package: Package, file: File, models: Mapping[str, list[Node]]) -> Iterator[Node]:
        for entry in self._properties.entries(package, file, "unit_tests"):
            name, namesakes = str(entry["name"]), models.get(composed(str(entry.get("model"))), [])
            namesakes = [node for node in namesakes if node.package is package] or namesakes
            test = partial(
                self._node, "unit_test", package=package, file=file, properties=entry, yaml_path=("unit_tests", name)
            )
            wanted = documents.section(entry, "versions", file.label)
            # Which of two models of one name is enabled is not known yet. The other's test is disabled with it.
            owners = [node for node in namesakes if not node.version or is_included(node.version.number, wanted)]
            for owner in owners:
                yield test(versioned_name(name, owner.version.number) if owner.version else name, owner=owner)
            if not owners:
                yield (unused := test(name, owner=next(iter(namesakes), None)))
                if namesakes:
                    cause = f"versions at {unused.place_of('versions')} leaves no version of the model to test."
                    unused.problem = IncrementalError(cause, "Name one that it has.", model=name)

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
            if node.described_in:
                place = file.place_of(str(entry["name"]))
                raise IncrementalError(
                    f"{node.name} is described twice, in {node.described_in.label} and at {place}.",
                    "Make one entry of the two.",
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

    def _tests(self, owner: Node, described: Mapping[str, Any], package: Package, file: File) -> Iterator[Node]:
        if not self._with_tests:
            return
        for holder in (described, *documents.entries(described, "columns", file.label)):
            column = {} if holder is described else holder
            for listed in filter(None, map(holder.get, ("data_tests", "tests"))):
                for entry in listed if isinstance(listed, list) else [None]:
                    yield self._test(owner, package, file, column, entry)

    def _test(self, owner: Node, package: Package, file: File, column: Mapping[str, Any], entry: Any) -> Node:
        yaml_path = (*owner.yaml_names, *([str(column["name"])] if column else []))
        macro, given = _macro_and_arguments(entry)
        if not isinstance(macro, str) or not isinstance(given, dict):
            raise IncrementalError(
                f"a test under {file.place_of(*yaml_path)} cannot be {entry!r}.",
                "List tests as '- unique', or as '- accepted_values:' with its arguments indented below.",
            )
        config = {key: given[key] for key in given.keys() & _TEST_SETTINGS}
        config |= documents.section(given, "config", file.label)
        arguments = {key: given[key] for key in given.keys() - _TEST_SETTINGS - {"config", "name", "description"}}
        if self._flags.is_on("require_generic_test_arguments_property"):
            arguments |= documents.section(arguments, "arguments", file.label)
            arguments.pop("arguments", None)
        if column:
            by_source = owner.properties["quoting"].get("column") if owner.kind == "source" else None
            is_quoted = by_source if column.get("quote") is None else column["quote"]
            arguments.setdefault("column_name", f'"{column["name"]}"' if is_quoted else column["name"])
        stem, words = _test_name(macro, owner, arguments)
        name = str(given.get("name") or f"{stem}_{words}")
        if len(name) > MAX_NAME_BYTES and not given.get("name"):
            # dbt's name for the table of its failures.
            config.setdefault("alias", f"{stem[:30]}_{hashlib.md5(name.encode(), usedforsecurity=False).hexdigest()}")
        test = self._node("test", name, package, file, owner=owner, generic=GenericTest(macro, arguments))
        test.source, test.yaml_path = f"{{{{ {GENERIC_TEST}() }}}}", (*yaml_path, macro)
        column_tags = column.get("tags") or documents.section(column, "config", file.label).get("tags")
        test.properties = {"config": config, "tags": column_tags}
        return test


def _macro_and_arguments(entry: Any) -> tuple[Any, Any]:
    if not isinstance(entry, dict):
        return entry, {}
    if "test_name" in entry:
        return entry["test_name"], {key: value for key, value in entry.items() if key != "test_name"}
    return next(((key, value or {}) for key, value in entry.items() if len(entry) == 1), (None, None))


def _test_name(macro: str, owner: Node, arguments: Mapping[str, Any]) -> tuple[str, str]:
    """The two halves of the name that dbt gives it: the test and its model, and the arguments."""
    values = (arguments[key] for key in sorted(arguments, key=str))
    lists = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value] for value in values
    )
    words = "__".join(re.sub(r"[^0-9a-zA-Z_]+", "_", str(part)) for parts in lists for part in parts)
    package, _, test = macro.rpartition(".")
    prefixes = filter(None, (package, "source" * (owner.kind == "source")))
    return "_".join([*prefixes, test, owner.name.replace(".", "_")]), words
