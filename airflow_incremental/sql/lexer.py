"""Just enough of Postgres's lexical rules to tell code from comments and quoted text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

# Quoted text that is never closed runs to the end, which keeps the scan linear; Postgres then reports it.
_TOKEN = re.compile(
    r"""
      (?P<blank> \s+ | --[^\n\r]* )
    | (?P<comment> /\* )
    | [eE]' (?: [^'\\]+ | \\. | '' )* '?
    | ' [^']* '?
    | " [^"]* "?
    | (?P<tag> \$ (?: [^\W\d]\w* )? \$ ) .*? (?: (?P=tag) | \Z )
    | \w [\w$]*
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")


class Token(NamedTuple):
    text: str
    start: int


Lexer = Callable[[str], Iterator[Token]]


def tokens(sql: str) -> Iterator[Token]:
    """Everything but white space and comments."""
    position = 0
    while found := _TOKEN.match(sql, position):
        position = found.end()
        if found["comment"]:
            end = _comment_end(sql, position)
            if end is None:
                yield Token(sql[found.start() :], found.start())
                return
            position = end
        elif not found["blank"]:
            yield Token(found[0], found.start())


def statements(sql: str, read: Lexer = tokens) -> list[list[Token]]:
    """The tokens between semicolons, leaving out empty statements."""
    found: list[list[Token]] = [[]]
    for token in read(sql):
        if token.text == ";":
            found.append([])
        else:
            found[-1].append(token)
    return [statement for statement in found if statement]


def _comment_end(sql: str, start: int) -> int | None:
    depth = 1
    for edge in _COMMENT_EDGE.finditer(sql, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return None
