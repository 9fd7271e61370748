"""Finding Jinja's tags without Jinja, whose parser takes a millisecond for even a small file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from airflow_incremental.errors import IncrementalError
from airflow_incremental.project.files import File

_INSIDE = r"""(?: [^'"%}]+ | '(?:[^'\\]|\\.?)* (?:'|\Z) | "(?:[^"\\]|\\.?)* (?:"|\Z) | (?!END) . )*"""
# What is never closed runs to the end, which keeps the scan linear; Jinja then reports it.
_TAG = re.compile(
    rf"""\{{ (?:
          \# .*? (?: \#\}} | \Z )
        | %[-+]? \s* raw \s* -?%\}} .*? (?: \{{%[-+]? \s* endraw | \Z )
        | \{{ (?P<expression> {_INSIDE.replace("END", "}}")} ) (?: \}}\}} | \Z )
        | %[-+]? \s* (?P<keyword> \w* ) (?P<rest> {_INSIDE.replace("END", "%}")} ) (?: %\}} | \Z )
    )""",
    re.VERBOSE | re.DOTALL,
)
_NAME = re.compile(r"\s*(\w+)")


class Block(NamedTuple):
    """:param header: what follows the name in the opening tag."""

    keyword: str
    name: str
    header: str
    body: str
    closing: str
    line: int


def tags(text: str) -> Iterator[re.Match[str]]:
    """Each has either an ``expression``, or a ``keyword`` and the ``rest``."""
    return (tag for tag in _TAG.finditer(text) if tag.lastgroup)


def blocks(file: File, *keywords: str) -> Iterator[Block]:
    """The outermost blocks of these kinds."""
    opened: list[re.Match[str]] = []
    for tag in tags(file.text):
        keyword = tag["keyword"] or ""
        if keyword in keywords:
            opened.append(tag)
        elif opened and keyword == f"end{opened[-1]['keyword']}":
            first = opened.pop()
            if not opened:
                yield _block(file, first, tag)
    if opened:
        raise _broken(file, opened[0], "is never closed")


def _block(file: File, first: re.Match[str], last: re.Match[str]) -> Block:
    text, name = file.text, _NAME.match(file.text, first.start("rest"))
    if name is None:
        raise _broken(file, first, "has no name")
    header, body = text[name.end() : first.end()], text[first.end() : last.start()]
    return Block(first["keyword"], name[1], header, body, last[0], text.count("\n", 0, name.end()) + 1)


def _broken(file: File, tag: re.Match[str], fault: str) -> IncrementalError:
    line = file.text.count("\n", 0, tag.start()) + 1
    return IncrementalError(f"bad Jinja at line {line} of {file.label}: this {tag['keyword']} {fault}.", "Fix it.")
