"""
Making a template's calls without compiling it.

Airflow parses a DAG file again for every task, and most models only call ``config()``, ``ref()`` and a macro or two
with constant arguments. Those calls are made directly. Whatever is in doubt is left to Jinja.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Container
from functools import lru_cache
from typing import Any

from jinja2 import Undefined
from jinja2.runtime import Context

from airflow_incremental.project.tags import tags

_WORD = re.compile(r"\w+")
_CONSTANTS = {"true": True, "false": False, "none": None}
_MODE_TEST = re.compile(r"\s*(?:not\s+)?is_incremental\(\s*\)\s*-?")
_HARMLESS_BLOCKS = {"if", "elif", "else", "endif", "for", "endfor", "set", "endset", "do", "break", "continue"}


class InDoubt(Exception):
    """Only Jinja can tell."""


def expressions(source: str, telling: Container[str]) -> list[str]:
    """
    The expressions that could call ``ref()``, ``source()`` or ``config()``, in either mode.

    :param telling: the names through which they could.
    """
    found: list[str] = []
    local_names: set[str] = set()
    # For each open block, whether it runs in one mode or the other for certain.
    certain: list[bool] = []
    for tag in tags(source):
        keyword, words = tag["keyword"], _WORD.findall(tag["expression"] or tag["rest"] or "")
        is_telling = any(word in telling for word in words)
        if keyword is None:
            # The }} of a mapping within a mapping is not the end of the tag.
            is_cut = tag["expression"].count("{") > tag["expression"].count("}")
            if is_cut or (is_telling and not (all(certain) and local_names.isdisjoint(words))):
                raise InDoubt
            found += [tag["expression"].strip("-+").strip()] * is_telling
        elif is_telling or keyword not in _HARMLESS_BLOCKS or (keyword.startswith(("end", "el")) and not certain):
            raise InDoubt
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
    """Names, attributes, calls and constants are written alike in Jinja and Python. They go through Jinja's sandbox."""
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
        raise InDoubt

    try:
        return value(_parsed(expression))
    except Exception:
        # If it is a real mistake, Jinja meets it too, and knows its line.
        raise InDoubt from None


@lru_cache(maxsize=4096)
def _parsed(expression: str) -> ast.expr:
    if "\\" in expression:
        raise InDoubt
    return ast.parse(f"({expression})", mode="eval").body
