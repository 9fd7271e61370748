"""A versioned model's YAML, as one ordinary entry for each version."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import documents
from airflow_incremental.project.reading.files import File

_TESTS = ("data_tests", "tests")


class Version(NamedTuple):
    """One version of the model that ``ref()`` calls ``model``."""

    model: str
    number: Any
    latest: Any

    @property
    def age(self) -> Literal["old", "latest", "prerelease"]:
        if str(self.number) == str(self.latest):
            return "latest"
        return "old" if _rank(self.number) < _rank(self.latest) else "prerelease"


def versions_of(entry: Mapping[str, Any], file: File) -> Iterator[tuple[Version, dict[str, Any]]]:
    """Each version with its entry, whose ``defined_in`` is the name of its file."""
    name, versions = str(entry["name"]), entry["versions"]
    place = file.place_of(name, "versions")
    if not (isinstance(versions, list) and all(isinstance(each, dict) and "v" in each for each in versions)):
        raise IncrementalError(f"'versions' at {place} is not a list of versions.", "Start each with '- v:'.")
    numbers = [each["v"] for each in versions]
    if len(set(map(str, numbers))) < len(numbers):
        raise IncrementalError(f"'versions' at {place} lists a version twice.", "Merge the two entries.")
    latest = max(numbers, key=_rank) if entry.get("latest_version") is None else entry["latest_version"]
    if str(latest) not in map(str, numbers):
        raise IncrementalError(
            f"latest_version at {file.place_of(name, 'latest_version')} cannot be {latest!r}.",
            f"Choose from: {', '.join(map(str, numbers))}.",
        )
    for own in versions:
        has_tests = any(own.get(key) is not None for key in _TESTS)
        merged = {key: value for key, value in entry.items() if key != "versions" and not (has_tests and key in _TESTS)}
        merged |= {"defined_in": f"{name}_v{own['v']}", **{key: value for key, value in own.items() if value}}
        configs = (documents.section(each, "config", file.label) for each in (entry, own))
        merged |= {"config": _deeply_merged(*configs), "columns": _columns(entry, own, file)}
        yield Version(name, own["v"], latest), merged


def is_included(name: Any, rule: Mapping[str, Any]) -> bool:
    """Whether an ``include`` and an ``exclude``, of columns or of versions, let one through."""
    included, excluded = ({str(each) for each in _items(rule.get(*key))} for key in (("include", "all"), ("exclude",)))
    return not included.isdisjoint((str(name), "all", "*")) and str(name) not in excluded


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _rank(number: Any) -> tuple[float, str]:
    try:
        return float(number), ""
    except (TypeError, ValueError):
        return float("inf"), str(number)


def _columns(entry: Mapping[str, Any], own: Mapping[str, Any], file: File) -> list[dict[str, Any]]:
    """The model's columns that the version includes, then its own. One that is in both keeps the tests of both."""
    written = _items(own.get("columns"))
    rules = [each for each in written if isinstance(each, dict) and "name" not in each]
    shared = documents.entries(entry, "columns", file.label)
    columns = {column["name"]: column for column in shared if not rules or is_included(column["name"], rules[0])}
    for column in documents.entries(
        {"columns": [each for each in written if each not in rules]}, "columns", file.label
    ):
        both = (columns.get(column["name"], {}), column)
        tests = [test for each in both for key in _TESTS for test in _items(each.get(key))]
        columns[column["name"]] = {**column, "data_tests": tests, "tests": None}
    return list(columns.values())


def _deeply_merged(shared: Any, own: Any) -> Any:
    if isinstance(shared, dict) and isinstance(own, dict):
        return {**shared, **{key: _deeply_merged(shared.get(key), value) for key, value in own.items()}}
    return [*own, *shared] if isinstance(shared, list) and isinstance(own, list) else own
