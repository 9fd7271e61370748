"""The tests that YAML files list, as nodes."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from jinja2 import Environment

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import documents
from airflow_incremental.model.jinja.rendering import versioned_name
from airflow_incremental.postgres.names import MAX_NAME_BYTES
from airflow_incremental.project.node import GenericTest, Node
from airflow_incremental.project.reading.files import File, composed
from airflow_incremental.project.reading.flags import Flags
from airflow_incremental.project.reading.package import Package
from airflow_incremental.project.reading.properties import Properties
from airflow_incremental.project.reading.versions import is_included

GENERIC_TEST = "generic_test"

# dbt also takes these beside a test's arguments.
_TEST_SETTINGS = frozenset(
    "severity tags enabled where limit warn_if error_if fail_calc store_failures store_failures_as meta database "  # noqa: SIM905
    "schema alias".split()
)


class ListedTests:
    def __init__(self, environment: Environment, flags: Flags, properties: Properties) -> None:
        self._node = partial(Node, environment=environment)
        self._flags = flags
        self._properties = properties

    def unit_tests(self, package: Package, file: File, models: Mapping[str, list[Node]]) -> Iterator[Node]:
        """Those of a file, one for each version of their model. ``models`` has these by the name that they share."""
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
                    cause = f"'versions' at {unused.place_of('versions')} leaves no version of the model to test."
                    unused.problem = IncrementalError(cause, "Name a version that the model has.", model=name)

    def data_tests(self, owner: Node, described: Mapping[str, Any], package: Package, file: File) -> Iterator[Node]:
        """Those of an entry, and of its columns."""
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
        # The order is dbt's: the column wins over a column_name beside `arguments`, which may hold config too.
        if column:
            by_source = owner.properties["quoting"].get("column") if owner.kind == "source" else None
            is_quoted = by_source if column.get("quote") is None else column["quote"]
            given = {**given, "column_name": f'"{column["name"]}"' if is_quoted else column["name"]}
        if self._flags.is_on("require_generic_test_arguments_property"):
            given = given | documents.section(given, "arguments", file.label)
            given.pop("arguments", None)
        config = {key: given[key] for key in given.keys() & _TEST_SETTINGS}
        config |= documents.section(given, "config", file.label)
        arguments = {key: given[key] for key in given.keys() - _TEST_SETTINGS - {"config", "name", "description"}}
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
