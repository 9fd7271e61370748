"""The entries of a project's YAML files, with their Jinja rendered."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import documents
from airflow_incremental.project.reading import obstacles
from airflow_incremental.project.reading.files import File
from airflow_incremental.project.reading.package import Package, Render

_NESTED = ("tables", "columns", "versions", "arguments", "returns")
# Config, descriptions, tests and a source's table name are rendered for each node, so that a fault stays that node's.
_RENDERED = frozenset(
    """name overrides quoting quote v defined_in latest_version include exclude data_type default_value constraints
    relation model""".split()  # noqa: SIM905
)


class Properties:
    """:param renderer: gives the function that renders a package's YAML values."""

    def __init__(self, packages: Sequence[Package], renderer: Callable[[Package], Render]) -> None:
        self._renderer = renderer
        self._sources = {
            file: self.entries(package, file, "sources") for package in packages for file in package.yaml_files
        }
        self._overrides = {
            (str(source["overrides"]), str(source["name"])): (file, source)
            for file, sources in self._sources.items()
            for source in sources
            if "overrides" in source
        }

    def entries(self, package: Package, file: File, key: str) -> list[dict[str, Any]]:
        try:
            entries = documents.entries(file.document, key, file.label)
            if entries and ("{{" in file.text or "{%" in file.text):
                return [_rendered(entry, self._renderer(package), file) for entry in entries]
        except IncrementalError as error:
            obstacles.report(error)
            return []
        return entries

    def sources(self, package: Package, file: File) -> Iterator[dict[str, Any]]:
        """The sources that a file declares, with what another package's ``overrides`` says of them."""
        for source in self._sources[file]:
            if "overrides" not in source:
                override = self._overrides.pop((package.name, str(source["name"])), None)
                yield _overridden(source, file, *override) if override else source

    def unused_overrides(self) -> list[str]:
        """The places of the overrides that none of the sources so far has taken."""
        return [file.place_of(name, "overrides") for (_, name), (file, _) in self._overrides.items()]


def _rendered(entry: Any, render: Render, file: File) -> Any:
    if isinstance(entry, list):
        return [_rendered(each, render, file) for each in entry]
    if not isinstance(entry, dict):
        return entry
    found = dict(entry)
    for key in entry.keys() & _NESTED:
        found[key] = _rendered(entry[key], render, file)
    for key in entry.keys() & _RENDERED:
        try:
            found[key] = render(entry[key], f"the {key}")
        except IncrementalError as error:
            word = entry[key] if isinstance(entry[key], str) else key
            raise IncrementalError(f"at {file.place_of(word)}, {error.cause}", error.remedy) from None
    return found


def _overridden(source: Mapping[str, Any], file: File, other: File, override: Mapping[str, Any]) -> dict[str, Any]:
    changes = {table["name"]: table for table in documents.entries(override, "tables", other.label)}
    tables = [{**table, **changes.get(table["name"], {})} for table in documents.entries(source, "tables", file.label)]
    return {**source, **override, "tables": tables}
