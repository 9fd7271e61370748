"""From a package's files to its nodes, none of them rendered yet."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from jinja2 import Environment

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import documents
from airflow_incremental.model.options.values import sql_items
from airflow_incremental.model.seeds.file import SEED_QUERY
from airflow_incremental.postgres.names import MAX_NAME_BYTES
from airflow_incremental.project.node import GenericTest, Kind, Node
from airflow_incremental.project.reading import jinja_scan
from airflow_incremental.project.reading.files import File
from airflow_incremental.project.reading.flags import Flags
from airflow_incremental.project.reading.package import KINDS, Package, is_generic_test

GENERIC_TEST = "generic_test"

_DESCRIBED: dict[str, Kind] = {"models": "model", "snapshots": "snapshot", "seeds": "seed", "data_tests": "test"}
# dbt also takes these beside a test's arguments.
_TEST_SETTINGS = frozenset(
    "severity tags enabled where limit warn_if error_if fail_calc store_failures store_failures_as meta database "  # noqa: SIM905
    "schema alias".split()
)


class Discovery:
    def __init__(self, environment: Environment, flags: Flags, *, with_tests: bool) -> None:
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
            nodes += self._operations(package)
            # One kind's folder may lie within another's.
            files = {file.label: file for kind in KINDS for file in package.files(kind) if file.suffix == "yml"}
            for file in files.values():
                nodes += self._of_yaml(package, file, named)
        return nodes

    def _of_files(self, package: Package) -> Iterator[Node]:
        for file in (*package.files("model"), *package.files("snapshot")):
            if file.suffix == "py":
                node = self._node("model", file.stem, package, file)
                node.problem = node.unsupported("a Python model", "def")
                yield node
            elif file.suffix == "sql":
                yield from self._of_sql(package, file)
        yield from (
            self._node("seed", file.stem, package, file, source=SEED_QUERY)
            for file in package.files("seed")
            if file.suffix == "csv"
        )
        for file in package.files("test") if self._with_tests else ():
            if file.suffix == "sql" and not is_generic_test(file) and file.folders[:1] != ("fixtures",):
                yield self._node("test", file.stem, package, file, source=file.text)

    def _of_sql(self, package: Package, file: File) -> Iterator[Node]:
        blocks = list(jinja_scan.blocks(file, "snapshot")) if "snapshot" in file.text else []
        for block in blocks:
            blank_lines = "\n" * (block.line - 1 + block.header.count("\n"))
            yield self._node("snapshot", block.name, package, file, source=f"{{#{blank_lines}#}}{block.body}")
        if not blocks:
            yield self._node("model", file.stem, package, file, source=file.text)

    def _operations(self, package: Package) -> Iterator[Node]:
        for key in ("on-run-start", "on-run-end"):
            hooks = sql_items(package.settings.get(key) or [])
            for hook in hooks if isinstance(hooks, list) else [hooks]:
                assert package.file
                if not (isinstance(hook, dict) and isinstance(hook.get("sql"), str)):
                    raise IncrementalError(f"{key} at {package.file.place_of(key)} cannot be {hook!r}.", "List SQL.")
                yield self._node("operation", key, package, package.file, source=hook["sql"], yaml_path=(key,))

    def _of_yaml(self, package: Package, file: File, named: Mapping[tuple[str, str], list[Node]]) -> Iterator[Node]:
        document = documents.load(file.text, file.label)
        for key, kind in _DESCRIBED.items():
            for entry in documents.entries(document, key, file.label):
                name = str(entry["name"])
                if kind == "snapshot" and "relation" in entry:
                    query = documents.snapshot_query(entry, file.label)
                    described = [self._node(kind, name, package, file, source=query, yaml_path=(name, "relation"))]
                    yield from described
                else:
                    namesakes = named.get((kind, name), [])
                    described = [node for node in namesakes if node.package is package] or namesakes
                if not described and "versions" in entry:
                    raise IncrementalError(
                        f"model versions are not supported, at {file.place_of(name, 'versions')}.",
                        f"Describe each version of {name} as a model, under its file's name.",
                    )
                if not described and (self._with_tests or kind != "test"):
                    self._flags.warn(
                        "NoNodeForYamlKey",
                        f"{file.place_of(name)} describes the {kind} {name}, which does not exist.",
                        "Its config and tests apply to nothing: correct the name, or remove the entry.",
                    )
                for node in described:
                    if node.described_in:
                        raise IncrementalError(
                            f"{name} is described twice, in {node.described_in.label} and at {file.place_of(name)}.",
                            "Make one entry of the two.",
                        )
                    node.properties, node.described_in = entry, file
                    yield from self._tests(node, package, file)
        for source in documents.entries(document, "sources", file.label):
            yield from self._sources(package, file, source)
        for entry in documents.entries(document, "unit_tests", file.label) if self._with_tests else ():
            name, namesakes = str(entry["name"]), named.get(("model", str(entry.get("model"))), [])
            owner = min(namesakes, key=lambda node: node.package is not package, default=None)
            yield self._node(
                "unit_test", name, package, file, properties=entry, owner=owner, yaml_path=("unit_tests", name)
            )

    def _sources(self, package: Package, file: File, source: Mapping[str, Any]) -> Iterator[Node]:
        if "overrides" in source:
            raise IncrementalError(
                f"overriding a package's source is not supported, at {file.place_of('overrides')}.",
                "Set the package's vars, or disable its source and declare your own.",
            )
        for table in documents.entries(source, "tables", file.label):
            names = (str(source["name"]), str(table["name"]))
            node = self._node("source", ".".join(names), package, file, yaml_path=names)
            node.properties = {**table, "source": {key: value for key, value in source.items() if key != "tables"}}
            yield node
            yield from self._tests(node, package, file)

    def _tests(self, owner: Node, package: Package, file: File) -> Iterator[Node]:
        if not self._with_tests:
            return
        for holder in (owner.properties, *documents.entries(owner.properties, "columns", file.label)):
            column = {} if holder is owner.properties else holder
            for listed in filter(None, map(holder.get, ("data_tests", "tests"))):
                for entry in listed if isinstance(listed, list) else [None]:
                    yield self._test(owner, package, file, column, entry)

    def _test(self, owner: Node, package: Package, file: File, column: Mapping[str, Any], entry: Any) -> Node:
        yaml_path = (*owner.name.split("."), *([str(column["name"])] if column else []))
        macro, given = _macro_and_arguments(entry)
        if not isinstance(macro, str) or not isinstance(given, dict):
            raise IncrementalError(
                f"a test under {file.place_of(*yaml_path)} cannot be {entry!r}.",
                "List tests as '- unique', or as '- accepted_values:' with its arguments indented below.",
            )
        config = {key: given[key] for key in given.keys() & _TEST_SETTINGS}
        config |= documents.section(given, "config", file.label)
        arguments = {key: given[key] for key in given.keys() - _TEST_SETTINGS - {"config", "name", "description"}}
        arguments |= documents.section(arguments, "arguments", file.label)
        arguments.pop("arguments", None)
        if column:
            arguments.setdefault("column_name", f'"{column["name"]}"' if column.get("quote") else column["name"])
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
