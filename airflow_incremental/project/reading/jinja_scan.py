"""
Finding a template's blocks and making its calls without Jinja's parser and compiler, which are 20 and 60 times slower.

Airflow parses a DAG file again for every task, and most models only call ``config()``, ``ref()`` and a macro or two
with constant arguments. Those calls are made directly. Whatever is in doubt is left to Jinja.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from jinja2 import Undefined
from jinja2.runtime import Context

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.limits import budget
from airflow_incremental.project.reading.files import File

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
_WORD = re.compile(r"\w+")
_CONSTANTS = {"true": True, "false": False, "none": None}
_MODE_TEST = re.compile(r"\s*(?:not\s+)?is_incremental\(\s*\)\s*-?")
_HARMLESS_BLOCKS = {"if", "elif", "else", "endif", "for", "endfor", "set", "endset", "do", "break", "continue"}


class NeedsJinja(Exception):
    """The template is not simple enough for the scan, and has to be rendered."""


class Block(NamedTuple):
    """A macro, a snapshot or the like. Its ``header`` is what follows the name in the opening tag."""

    keyword: str
    name: str
    header: str
    body: str
    closing: str
    line: int


def _tags(text: str) -> Iterator[re.Match[str]]:
    """Find the tags. Each has either an ``expression``, or a ``keyword`` and the ``rest``."""
    return (tag for tag in _TAG.finditer(text) if tag.lastgroup)


def blocks(file: File, *keywords: str) -> Iterator[Block]:
    """The outermost blocks of these kinds."""
    opened: list[re.Match[str]] = []
    for tag in _tags(file.text):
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
    return IncrementalError(f"bad Jinja at line {line} of {file.label}: the {tag['keyword']} block {fault}.", "Fix it.")


def expressions(source: str, entry_names: Container[str]) -> list[str]:
    """The expressions that could reach ``ref()``, ``source()`` or ``config()`` by these names, in either mode."""
    found: list[str] = []
    local_names: set[str] = set()
    # For each open block, whether it runs in one mode or the other for certain.
    certain: list[bool] = []
    for tag in _tags(source):
        keyword, words = tag["keyword"], _WORD.findall(tag["expression"] or tag["rest"] or "")
        is_relevant = any(word in entry_names for word in words)
        if keyword is None:
            # The }} of a mapping within a mapping is not the end of the tag.
            is_cut = tag["expression"].count("{") > tag["expression"].count("}")
            if is_cut or (is_relevant and not (all(certain) and local_names.isdisjoint(words))):
                raise NeedsJinja
            found += [tag["expression"].strip("-+").strip()] * is_relevant
        elif is_relevant or keyword not in _HARMLESS_BLOCKS or (keyword.startswith(("end", "el")) and not certain):
            raise NeedsJinja
        elif keyword in ("if", "for") or (keyword == "set" and "=" not in tag["rest"]):
            certain.append(keyword == "if" and bool(_MODE_TEST.fullmatch(tag["rest"])))
        elif keyword == "elif":
            certain[-1] = False
        elif keyword.startswith("end"):
            certain.pop()
        if keyword in ("set", "for"):
            local_names.update(_WORD.findall(re.split(r"=|\bin\b", tag["rest"])[0]))
    return found


def evaluate(expression: str, context: Context) -> Any:
    """Evaluate names, attributes, calls and constants, which Python writes as Jinja does, through Jinja's sandbox."""
    environment: Any = context.environment

    def value(node: ast.expr | None) -> Any:
        match node:
            case ast.Constant(str() | int() | float() | None as constant):
                return constant
            case ast.List(items):
                return [value(item) for item in items]
            case ast.Dict(keys, values):
                return {value(key): value(item) for key, item in zip(keys, values, strict=True)}
            case ast.Name(name) if name in _CONSTANTS:
                return _CONSTANTS[name]
            case ast.Name(name) if not isinstance(found := context.resolve(name), Undefined):
                return found
            case ast.Attribute(owner, name):
                return environment.getattr(value(owner), name)
            case ast.Call(function, arguments, keywords) if all(keyword.arg for keyword in keywords):
                named = {str(keyword.arg): value(keyword.value) for keyword in keywords}
                return environment.call(context, value(function), *map(value, arguments), **named)
        raise NeedsJinja

    try:
        with budget.counting():
            return value(_parsed(expression))
    except Exception:
        # If it is a real mistake, Jinja meets it too, and knows its line.
        raise NeedsJinja from None


@lru_cache(maxsize=4096)
def _parsed(expression: str) -> ast.expr:
    if "\\" in expression:
        raise NeedsJinja
    return ast.parse(f"({expression})", mode="eval").body
