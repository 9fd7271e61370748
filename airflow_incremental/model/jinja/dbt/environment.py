"""Teaching a sandboxed Jinja environment dbt's dialect."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context, Macro
from jinja2.utils import missing

from airflow_incremental.model.jinja import quoting
from airflow_incremental.model.jinja.limits import calls, compiler

ENCODING = "utf-8-sig"
# The context's entry for a project's macros. No template can spell it.
MACROS = "project macros"
# A DAG's user_defined_macros win over these names of dbt's, though the context needs its own.
_YIELDING_NAMES = ("model", "builtins", "dbt")


class Returned(Exception):
    """Carries the value of ``return()`` out of a macro."""

    def __init__(self, value: Any) -> None:
        super().__init__("return() is outside any macro")
        self.value = value


class LenientUndefined(jinja2.Undefined):
    """
    Stands for what the database or a DAG run would provide, while only ``config()`` and ``ref()`` are collected.

    Anything done with it gives itself again.
    """

    def _itself(self, *arguments: Any, **keywords: Any) -> Any:
        return self

    def __getattr__(self, name: str) -> Any:
        # Python, Jinja and its sandbox probe for these.
        if name.startswith("__") or name in ("jinja_pass_arg", "unsafe_callable", "alters_data"):
            raise AttributeError(name)
        return self

    def __int__(self) -> int:  # type: ignore[override]
        return 0

    __index__ = __int__
    __call__ = __getitem__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _itself
    __truediv__ = __floordiv__ = __mod__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = _itself


class DbtUndefined(jinja2.Undefined):
    """
    An unknown name in a dbt project: false in a condition, as packages expect.

    A macro's argument that was left out is empty. Unlike in dbt, an unknown name or attribute never prints as nothing.
    """

    def __str__(self) -> str:
        if not self._is_argument():
            self._fail_with_undefined_error()
        return ""

    def __iter__(self) -> Iterator[Any]:
        if self._undefined_obj is missing and not self._is_argument():
            self._fail_with_undefined_error()
        return iter(())

    def _is_argument(self) -> bool:
        return (self._undefined_hint or "").startswith("parameter")


@dataclass(frozen=True)
class Lazy:
    """A name's value in a context, worked out only if a template mentions the name."""

    compute: Callable[[], Any]


class DbtContext(Context):
    def resolve_or_missing(self, key: str) -> Any:
        """Look up a name. A project's macros win over built-in ones, and are compiled only once they are mentioned."""
        if key in _YIELDING_NAMES and key in self.environment.globals and key not in self.vars:
            return self.environment.globals[key]
        macros = None if key in self.vars else self.parent.get(MACROS)
        found = macros and macros.resolve(key)
        found = super().resolve_or_missing(key) if found is None else found
        return found.compute() if isinstance(found, Lazy) else found

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            return calls.call(super().call, function, arguments, keywords)
        except Returned as returned:
            # The body of a {% call %} block is a macro too, but one without a name.
            if isinstance(function, Macro) and function.name:
                return returned.value
            raise


class SnapshotBlock(Extension):
    """Reads a ``{% snapshot %}`` block as its body, after ``config(materialized='snapshot')``."""

    tags = {"snapshot"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        line = next(parser.stream).lineno
        parser.stream.expect("name")
        body = parser.parse_statements(("name:endsnapshot",), drop_needle=True)
        keyword = nodes.Keyword("materialized", nodes.Const("snapshot"))
        config = nodes.Output([nodes.Call(nodes.Name("config", "load"), [], [keyword], None, None)])
        return [config.set_lineno(line), *body]


class DocsBlock(Extension):
    """Reads past a ``{% docs %}`` block, which dbt allows in any template."""

    tags = {"docs"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        parser.stream.expect("name")
        parser.parse_statements(("name:enddocs",), drop_needle=True)
        return []


def configure(environment: jinja2.Environment, undefined: type[jinja2.Undefined]) -> jinja2.Environment:
    """Give the environment dbt's tags, filters and name lookup, and our limits."""
    environment.undefined = undefined
    environment.context_class = DbtContext
    for extension in ("jinja2.ext.do", "jinja2.ext.loopcontrols", SnapshotBlock, DocsBlock):
        environment.add_extension(extension)
    environment.filters = {**_LIMITED_FILTERS, **environment.filters}
    compiler.limit(environment)
    if isinstance(environment.loader, jinja2.FileSystemLoader):
        environment.loader.encoding = ENCODING
    return environment


def _native(value: Any) -> Any:
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(value.strip()) if isinstance(value, str) else value
    return value


_FILTERS: dict[str, Any] = {
    # Asking for the context keeps Jinja from applying them to a constant once and for all databases.
    "literal": jinja2.pass_context(lambda context, value: quoting.string(value)),
    "identifier": jinja2.pass_context(lambda context, value: quoting.identifier(value)),
    "as_text": str,
    "is_list": lambda value: isinstance(value, list),
    "as_native": _native,
    "as_number": _native,
    "as_bool": lambda value: _native(value.capitalize() if isinstance(value, str) else value),
}
_LIMITED_FILTERS = {name: calls.limited_filter(name, function) for name, function in _FILTERS.items()}
