"""A seed's file and its settings. It is read a chunk at a time, and only by a run."""

from __future__ import annotations

import csv
import hashlib
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, repeat
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.environment import ENCODING
from airflow_incremental.model.options.values import read_flag
from airflow_incremental.model.seeds.values import SeedColumn
from airflow_incremental.postgres.names import Name, readings, temporary

# A seed is a model with this query. Its run first copies the file's rows into that table.
SEED_ROWS = temporary("seed")
SEED_QUERY = f"select * from {SEED_ROWS.label}"

_CHUNK_ROWS = 2000
_OTHER_DELIMITERS = ";\t|"


@dataclass(frozen=True)
class SeedFile:
    """
    :param label: its path from the project's folder.
    :param delimiter: None if the config names none.
    """

    path: Path
    label: str
    column_types: Mapping[str, str]
    delimiter: str | None
    quote_columns: bool

    @classmethod
    def configured(cls, path: Path, label: str, config: Mapping[str, Any]) -> SeedFile:
        types, delimiter, quotes = (
            config.get("column_types") or {},
            config.get("delimiter"),
            config.get("quote_columns"),
        )
        if not (isinstance(types, Mapping) and all(isinstance(each, str) and each for each in types.values())):
            raise IncrementalError(f"column_types cannot be {types!r}.", "Give each column a type, as in {zip: text}.")
        if not (delimiter is None or (isinstance(delimiter, str) and len(delimiter) == 1 and delimiter not in '"\r\n')):
            raise IncrementalError(f"delimiter cannot be {delimiter!r}.", 'Give one character. A tab is "\\t" in YAML.')
        named = {str(name): each for name, each in types.items()}
        return cls(path, label, named, delimiter, quotes is None or read_flag("quote_columns", quotes))

    def digest(self) -> str:
        """Changes with the file's text and with how that is read."""
        found = hashlib.sha256(repr([sorted(self.column_types.items()), self.delimiter, self.quote_columns]).encode())
        with self._opened() as file:
            while text := file.read(1 << 20):
                found.update(text.encode())
        return found.hexdigest()

    def name_of(self, column: SeedColumn) -> Name:
        return Name(column.header) if self.quote_columns else readings(column.header.strip() or column.header)[-1]

    def columns(self, warn: Callable[[str], None], on_chunk: Callable[[], object]) -> list[SeedColumn]:
        """Go through the whole file for its columns and their types."""
        rows, blank_lines = self._rows(), 0
        columns = [SeedColumn(name, self.column_types.get(name)) for name in self._headers(next(rows, []))]
        while chunk := list(islice(rows, _CHUNK_ROWS)):
            blank_lines += sum(not "".join(row).strip() for row in chunk)
            for column, texts in zip(columns, _by_column(chunk, len(columns)), strict=True):
                column.consider(texts)
            on_chunk()
        if blank_lines:
            warn(f"As in dbt, each line without values is a row of NULLs. {self.label} has {blank_lines:,}.")
        if unknown := sorted(self.column_types.keys() - {column.header for column in columns}):
            warn(f"column_types names {', '.join(map(repr, unknown))}, which the header of {self.label} lacks.")
        if altered := [repr(column.header) for column in columns if column.has_altered_numbers]:
            warn(
                f"As in dbt, values such as 007 and 1,5 are read as 7 and 15 in {', '.join(altered)} of {self.label}. "
                "To keep them as written, make the column text in column_types."
            )
        return columns

    def as_csv(self, columns: list[SeedColumn]) -> Iterator[str]:
        """Give the file in pieces, line for line, with every value quoted and in Postgres's spelling."""
        rows = self._rows()
        yield _csv([next(rows, [])])
        while chunk := list(islice(rows, _CHUNK_ROWS)):
            values = map(SeedColumn.read, columns, _by_column(chunk, len(columns)))
            yield _csv(zip(*values, strict=True))

    def _headers(self, row: list[str]) -> list[str]:
        if not row:
            raise IncrementalError(f"line 1 of {self.label} is empty.", "Begin the file with the columns' names.")
        if len(row) == 1 and not self.delimiter and (others := [each for each in _OTHER_DELIMITERS if each in row[0]]):
            raise IncrementalError(
                f"line 1 of {self.label} has no comma, but has {others[0]!r}.",
                "Set the seed's delimiter to that, or to ',' if the file has just one column.",
            )
        # As in dbt, a column without a name gets its letter, and a name that is taken gets a number.
        names: list[str] = []
        for position, written in enumerate(row):
            name = stem = written or ascii_lowercase[position % 26] * (position // 26 + 1)
            number = 1
            while name in names:
                name = f"{stem}_{(number := number + 1)}"
            names.append(name)
        return names

    def _rows(self) -> Iterator[list[str]]:
        is_at_end, line, width, blank_lines = False, 1, 0, 0

        def lines() -> Iterator[str]:
            nonlocal is_at_end
            with self._opened() as file:
                for text in file:
                    if "\0" in text:
                        raise csv.Error("it has a NUL character")
                    yield text
            is_at_end = True

        reader = csv.reader(lines(), delimiter=self.delimiter or ",")
        try:
            for row in reader:
                width = width or len(row)
                # The reader looks beyond a row's last line only for a closing quote.
                if is_at_end:
                    raise csv.Error("a quote is never closed")
                if len(row) > width:
                    raise csv.Error(f"it has {len(row)} values, but the header has {width}")
                # Blank lines at the end are an editor's. With one column, each may be how a NULL was written.
                if width > 1 and len(row) <= 1 and not "".join(row).strip():
                    blank_lines += 1
                else:
                    yield from repeat([], blank_lines)
                    yield row
                    blank_lines = 0
                line = reader.line_num + 1
        except csv.Error as error:
            raise IncrementalError(
                f"cannot read line {line} of {self.label}: {error}.",
                "Save it as UTF-8, with the header on line 1 and quotes around each value that holds the delimiter.",
            ) from None

    @contextmanager
    def _opened(self) -> Iterator[io.TextIOBase]:
        try:
            with self.path.open(encoding=ENCODING) as file:
                yield file
        except (UnicodeDecodeError, OSError) as error:
            raise IncrementalError(f"cannot read {self.label}: {error}.", "Save it as a readable UTF-8 file.") from None


def _by_column(rows: list[list[str]], width: int) -> Iterator[tuple[str, ...]]:
    """Turn rows into columns. A row that ends early is filled with NULLs."""
    return zip(*(row if len(row) == width else row + [""] * (width - len(row)) for row in rows), strict=True)


def _csv(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(rows)
    return text.getvalue()
