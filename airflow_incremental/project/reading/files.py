"""The files of a project."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from airflow_incremental.caching import cached_property
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import documents
from airflow_incremental.model.jinja.dbt.environment import ENCODING

MAX_BYTES = 20_000_000

# What macOS, editors and office programs leave beside a file.
_LITTER = (".", "#", "~")
_FIRST_INDENT = re.compile(r"\A\s+")


def composed(name: str) -> str:
    """A name with each accent joined to its letter, as people type it. macOS may store the two apart."""
    return unicodedata.normalize("NFC", name)


@dataclass(frozen=True)
class File:
    """A file. ``label`` is its path from the project's folder; ``folders`` lie between the searched one and it."""

    path: str
    label: str
    folders: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.label.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def suffix(self) -> str:
        return self.label.rpartition(".")[2].lower().replace("yaml", "yml")

    def is_named(self, name: str) -> bool:
        return f"{self.stem.lower()}.{self.suffix}" == name

    @cached_property
    def text(self) -> str:
        try:
            with open(self.path, "rb") as file:  # noqa: PTH123
                if os.fstat(file.fileno()).st_size > MAX_BYTES:
                    raise IncrementalError(f"{self.label} is larger than {MAX_BYTES:,} bytes.", "Split it.")
                return file.read().decode(ENCODING).replace("\r\n", "\n")
        except (UnicodeDecodeError, OSError) as error:
            raise IncrementalError(f"cannot read {self.label}: {error}.", "Save it as a readable UTF-8 file.") from None

    @cached_property
    def document(self) -> dict[str, Any]:
        """Its YAML. dbt strips the text first, so the first line may be indented and the last may hold a tab."""
        text = _FIRST_INDENT.sub(lambda space: "\n" * space[0].count("\n"), self.text.rstrip())
        return documents.load(text, self.label)

    def line_of(self, *words: str) -> int | None:
        """The line of the last word, where each is looked for after the one before."""
        position = 0
        for word in words:
            found = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)").search(self.text, position)
            if not found:
                return None
            position = found.start()
        return self.text.count("\n", 0, position) + 1

    def place_of(self, *words: str) -> str:
        line = self.line_of(*words)
        return f"line {line} of {self.label}" if line else self.label


class Folder:
    """A package's folder. ``label`` is its path from the project's, with a closing slash unless they are one."""

    def __init__(self, path: Path, label: str = "") -> None:
        self.path = path
        self.label = label
        ignore = self.file(".dbtignore")
        try:
            self._ignored = GitIgnoreSpec.from_lines(ignore.text.splitlines() if ignore else ())
        except ValueError as error:
            assert ignore
            raise IncrementalError(f"cannot read {ignore.label}: {error}.", "Write it like a .gitignore.") from None

    def file(self, name: str) -> File | None:
        """Find a file in the folder itself, however its name is spelt."""
        files = (File(str(path), self.label + path.name) for path in sorted(self.path.glob("*")) if path.is_file())
        return next((file for file in files if file.is_named(name)), None)

    def subfolder(self, written: str) -> Path:
        """Find a folder as Windows and macOS would: with either slash, and in any letter case."""
        found = Path()
        for part in Path(written.replace("\\", "/")).parts:
            others = () if (self.path / found / part).exists() else sorted((self.path / found).glob("*"))
            folded = composed(part).casefold()
            found /= next((other.name for other in others if composed(other.name).casefold() == folded), part)
        return found

    def walk(self, start: str) -> Iterator[File]:
        """Every file under a subfolder, hidden ones and litter apart. A link is followed unless it leads back."""
        subfolder = self.subfolder(start)
        top = self.path / subfolder
        prefix = "".join(f"{_as_typed(part)}/" for part in subfolder.parts)
        seen: set[str] = set()
        for parent, children, names in os.walk(top, onerror=_unreadable, followlinks=True) if top.is_dir() else ():
            seen.add(os.path.realpath(parent))
            # A link to a folder above this one would bring in the rest of the disk.
            children[:] = [
                child
                for child in sorted(children)
                if not child.startswith(".")
                and (real := os.path.realpath(f"{parent}/{child}")) not in seen
                and not top.resolve().is_relative_to(real)
            ]
            folders = tuple(map(_as_typed, Path(parent).relative_to(top).parts))
            for name in sorted(names):
                relative = prefix + "/".join((*folders, _as_typed(name)))
                if not name.startswith(_LITTER) and not self._ignored.match_file(relative):
                    yield File(f"{parent}/{name}", self.label + relative, folders)


def _as_typed(stored: str) -> str:
    """A file's name is UTF-8 like its text, whatever the worker's locale says."""
    return composed(os.fsencode(stored).decode(errors="replace"))


def _unreadable(error: OSError) -> None:
    raise IncrementalError(f"cannot read the folder {error.filename}: {error.strerror}.", "Let Airflow's user read it.")
