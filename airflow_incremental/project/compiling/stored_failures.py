"""``store_failures``: whether a test's rows are kept, and where."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.names import MAX_NAME_BYTES
from airflow_incremental.project import settings
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import ProjectContext
from airflow_incremental.project.parsing.table_names import TableNames

_AUDIT_SCHEMA = "dbt_test__audit"


def place_of(project: ProjectContext, test: Node) -> tuple[str, str]:
    """The schema and the table for a test's rows. They are replaced on each run, so they must be nothing else's."""
    place = named(project, test)
    if node := project.tables.get(place.folded_name):
        raise IncrementalError(
            f"the test's stored failures would replace {node.target}, which {node.file.label} defines.",
            f"Give the test at {test.place_of('store_failures')} another alias or schema.",
        )
    asked = _asked(test)
    for node in project.graph.declared:
        is_rival = node.kind == "test" and _asked(node) == asked and node is not test and node.is_enabled
        if is_rival and settings.stored_as(node):
            raise IncrementalError(
                f"this test and the one at {node.file.place_of(*node.yaml_path)} "
                f"would both store failures in {place.target}.",
                "Give one of them another name or alias.",
            )
    return place.schema, place.table


def views_among(project: ProjectContext, nodes: Iterable[Node]) -> list[tuple[str, str]]:
    tests = (named(project, node) for node in nodes if node.kind == "test" and settings.stored_as(node) == "view")
    return [(test.schema, test.table) for test in tests]


def _asked(test: Node) -> tuple[object, object]:
    """The schema and the table before any macro has named them, which would take too long for every test."""
    return test.config.get("schema", _AUDIT_SCHEMA), str(test.config.get("alias") or test.name)[:MAX_NAME_BYTES]


def named(project: ProjectContext, test: Node) -> Node:
    """A copy of the test, with the schema and the table of its failures."""
    # In a plain folder a schema gets no prefix, and every target would share this one.
    schema = _AUDIT_SCHEMA if project.graph.root.file else f"{project.target['schema']}_{_AUDIT_SCHEMA}"
    place = replace(test, config={"schema": schema, **test.config})
    TableNames(project).generate(place)
    return place
