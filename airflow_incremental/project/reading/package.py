"""The project itself or one of its packages: dbt_project.yml, and the files that it points to."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment

from airflow_incremental.caching import cached_property
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import documents
from airflow_incremental.model.jinja.macros import DEFINED_AS
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.options.values import listed
from airflow_incremental.project.reading import jinja_scan, obstacles
from airflow_incremental.project.reading.files import File, Folder
from airflow_incremental.project.reading.flags import Flags

PROJECT_FILE = "dbt_project.yml"
KINDS = ("model", "snapshot", "seed", "test", "macro", "function", "analysis")
# Renders the Jinja in a value, given what to call it in a message.
Render = Callable[[Any, str], Any]

_ADAPTER = re.compile(r"\b(default|postgres)\b")
_OLD_KEYS = {"model": "source-paths", "seed": "data-paths"}
_PLAIN_KINDS = {"macros": "macro", "tests": "test", "seeds": "seed", "dbt_packages": "package"}
_RENDERED_SETTINGS = ("name", "profile", "quoting", "dispatch", "packages-install-path")


@dataclass(frozen=True, eq=False)
class Package:
    """The project or an installed package. Its ``file`` is dbt_project.yml, which a plain folder lacks."""

    name: str
    folder: Folder
    file: File | None
    settings: Mapping[str, Any]

    @classmethod
    def read(cls, folder: Folder, render: Render) -> Package:
        file = folder.file(PROJECT_FILE)
        if file is None:
            return cls("this folder", folder, None, {})
        settings = dict(file.document)
        # Config is rendered for each node, and vars and hooks where they are used.
        for key, value in file.document.items():
            if key in _RENDERED_SETTINGS or str(key).endswith("-paths"):
                settings[key] = render(value, f"{key} at {file.place_of(key)}")
        if not isinstance(settings.get("name"), str):
            raise IncrementalError(f"{file.label} has no name.", "Add name: my_project.")
        return cls(settings["name"], folder, file, settings)

    def section(self, key: str) -> dict[str, Any]:
        return documents.section(self.settings, key, self.folder.label + PROJECT_FILE)

    @cached_property
    def flags(self) -> Flags:
        """As in dbt, only those of the project itself count."""
        return Flags(self.section("flags"), self.file)

    def files(self, kind: str) -> list[File]:
        """Its files of one of the ``KINDS``."""
        return self._files[kind]

    def docs_files(self) -> list[File]:
        """The files that may have ``{% docs %}`` blocks."""
        if not self.file:
            found = list(self.folder.walk(""))
        elif "docs-paths" in self.settings:
            found = list(self._walk("docs"))
        else:
            found = [file for kind in KINDS for file in self.files(kind)]
        return [file for file in found if file.suffix == "md"]

    @cached_property
    def yaml_files(self) -> list[File]:
        return _each_once(file for kind in KINDS for file in self.files(kind) if file.suffix == "yml")

    def installed(self, render: Render) -> list[Package]:
        place = str(self.folder.subfolder(str(self.settings.get("packages-install-path") or "dbt_packages")))
        folders = (Folder(path, f"{place}/{path.name}/") for path in sorted(Path(self.folder.path, place).glob("*")))
        found = [Package.read(folder, render) for folder in folders if folder.file(PROJECT_FILE)]
        for file in filter(None, map(self.folder.file, ("packages.yml", "dependencies.yml"))):
            wanted = file.document.get("packages")
            # A package's own name is not in that list, so dbt too can only count.
            if isinstance(wanted, list) and len(wanted) > len(found):
                raise IncrementalError(
                    f"packages are missing: {file.label} lists {len(wanted)}, but {place} has {len(found)}.",
                    "Run dbt deps when you deploy, or remove those that the project does not use.",
                )
        return found

    def refuse_wrong_folder(self) -> None:
        """Refuse to read a dbt project as a plain folder: its views would be tables that append all rows every run."""
        if self.file:
            return
        path = self.folder.path.resolve()
        above = (Folder(each.parent).file(PROJECT_FILE) for each in (path, *path.parents) if each.name == "models")
        below = (file for file in self.files("model") if file.is_named(PROJECT_FILE))
        if file := next(filter(None, (*above, *below)), None):
            raise IncrementalError(
                f"{path} has no {PROJECT_FILE}, but its models belong to {file.path}.",
                "Give the folder of that file. To run only some models, use the select option.",
            )

    def macros(self, environment: Environment) -> dict[str, Template]:
        found: dict[str, Template] = {}
        for file, block in self.definitions:
            name, header = f"test_{block.name}" if block.keyword == "test" else block.name, block.header
            if block.keyword == "materialization":
                if not (name := materialization_macro(block)):
                    continue
                header = "(" + "\n" * header.count("\n") + ") %}"
            if name in found:
                places = f"in {found[name].origin} and in {file.label}"
                obstacles.report(IncrementalError(f"the macro {name} is defined twice, {places}.", "Rename one."))
            opening = "\n" * (block.line - 1) + f"{{% macro {DEFINED_AS}{name}{header}"
            source = opening + block.body + block.closing.replace(block.keyword, "macro")
            found[name] = Template(source, environment, file.label, f"{file.path!a} {name}")
        return found

    @cached_property
    def definitions(self) -> list[tuple[File, jinja_scan.Block]]:
        """Its macros, generic tests and materializations."""
        files = _each_once([*self.files("macro"), *filter(is_generic_test, self.files("test"))])
        found = []
        for file in (file for file in files if file.suffix == "sql"):
            with obstacles.stepping_over():
                found += [(file, block) for block in jinja_scan.blocks(file, "macro", "test", "materialization")]
        return found

    @cached_property
    def _files(self) -> dict[str, list[File]]:
        if self.file:
            return {kind: _each_once(self._walk(kind)) for kind in KINDS}
        found: dict[str, list[File]] = {kind: [] for kind in (*KINDS, "package")}
        for file in self.folder.walk(""):
            if file.folders and file.folders[0] in _PLAIN_KINDS:
                found[_PLAIN_KINDS[file.folders[0]]].append(File(file.path, file.label, file.folders[1:]))
            elif file.suffix != "py":
                found["model"].append(file)
        return found

    def _walk(self, kind: str) -> Iterator[File]:
        written = (self.settings.get(key) for key in (f"{kind}-paths", _OLD_KEYS.get(kind, "")))
        default = "analyses" if kind == "analysis" else f"{kind}s"
        paths = listed(next((each for each in written if each is not None), default))
        if not isinstance(paths, list) or not all(isinstance(path, str) for path in paths):
            raise IncrementalError(
                f"{kind}-paths in {self.folder.label}{PROJECT_FILE} cannot be {paths!r}.", "Give a list of folders."
            )
        for path in paths:
            yield from self.folder.walk(path)


def _each_once(files: Iterable[File]) -> list[File]:
    """Drop the repeats that come of one folder lying within another."""
    found: dict[str, File] = {}
    for file in files:
        found.setdefault(file.label, file)
    return list(found.values())


def materialization_macro(block: jinja_scan.Block) -> str:
    """dbt's name for a materialization as a macro, unless it is for another database."""
    adapter = _ADAPTER.search(block.header)
    return f"materialization_{block.name}_{adapter[1]}" if adapter else ""


def is_generic_test(file: File) -> bool:
    return file.folders[:1] == ("generic",)
