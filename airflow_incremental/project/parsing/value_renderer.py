"""Rendering the Jinja in a YAML value or a var, also before there is a connection."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from typing import Any

from jinja2 import Environment, Template, Undefined
from jinja2.runtime import Context

from airflow_incremental.caching import cached_property
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.adapter import PLACEHOLDER_PREFIX
from airflow_incremental.model.jinja.dbt.relations import TableReference
from airflow_incremental.model.jinja.functions import Config
from airflow_incremental.model.jinja.macros import Library
from airflow_incremental.model.jinja.rendering import RenderContext, Rendering, Subject
from airflow_incremental.postgres.names import Name, Relation
from airflow_incremental.project.reading import jinja_scan

_ONE_EXPRESSION = re.compile(r"\s*\{\{-?((?:(?!\}\}).)*?)-?\}\}\s*", re.DOTALL)


class Placeholder(str):
    """
    What ``target`` says of the connection while a DAG is parsed. It can be passed on, but not tested.

    :param on_test: takes the error in place of its being raised. The test is then false.
    """

    __slots__ = ("_name", "_on_test")
    _name: str
    _on_test: Callable[[IncrementalError], None] | None

    def __new__(cls, name: str, on_test: Callable[[IncrementalError], None] | None = None) -> Placeholder:
        fact = super().__new__(cls, f"{PLACEHOLDER_PREFIX}{name}>")
        fact._name, fact._on_test = name, on_test
        return fact

    def _test(self, *arguments: Any) -> bool:
        error = IncrementalError(
            f"target.{self._name} comes from the connection, which is not read while the DAG is parsed.",
            f"Give the group target={{{self._name!r}: ...}}.",
        )
        if self._on_test is None:
            raise error
        self._on_test(error)
        return False

    def _itself(self, *arguments: Any) -> Placeholder:
        return self

    def __ne__(self, other: object) -> bool:
        return not self._test()

    __eq__ = __contains__ = startswith = endswith = _test
    __hash__ = str.__hash__
    __getitem__ = lower = upper = strip = split = _itself  # type: ignore[assignment]


class ValueRenderer(Rendering):
    """Renders YAML values and vars, which may be of any type, besides templates."""

    _expanding: tuple[str, ...] = ()

    @cached_property
    def jinja_context(self) -> Context:
        return _empty_template(self._environment).new_context(self.context, shared=True)

    def value(self, written: Any, origin: str) -> Any:
        """Render each text in a value. As in dbt, text that is one expression keeps that expression's type."""
        if isinstance(written, dict):
            return {key: self.value(item, origin) for key, item in written.items()}
        if isinstance(written, list):
            return [self.value(item, origin) for item in written]
        if not isinstance(written, str) or "{" not in written:
            return written
        if expression := _ONE_EXPRESSION.fullmatch(written):
            found = self._evaluate(expression[1], origin)
            if isinstance(found, Placeholder):
                return str(found)
            if not isinstance(found, Undefined):
                return found
        return self.text(written, origin)

    def _expand(self, name: str, value: Any) -> Any:
        if not (isinstance(value, str) and "{" in value):
            # A template is rendered several times, and may append to the list that it gets.
            return deepcopy(value) if isinstance(value, list | dict) else value
        if name in (outer := self._expanding):
            raise IncrementalError(f"var({name!r}) refers to itself.", "Give it a value.")
        self._expanding = (*outer, name)
        try:
            # As in dbt it is text, even if all of it is a ref().
            return str(self.value(value, f"var({name!r})"))
        finally:
            self._expanding = outer

    def _evaluate(self, expression: str, origin: str) -> Any:
        with suppress(jinja_scan.NeedsJinja):
            return jinja_scan.evaluate(expression, self.jinja_context)
        kept: list[Any] = []
        self.text(f"{{% do keep_value(({expression})) %}}", origin, keep_value=kept.append)
        return kept[0]


def offline_context(target: Mapping[str, Any], on_env_var: Callable[[str, str], None]) -> RenderContext:
    """What templates are rendered for while the DAG is parsed. ``target`` is what the group says of it."""
    unknown = {name: Placeholder(name) for name in ("database", "dbname", "user", "host", "port")}
    return RenderContext(
        {**unknown, **target}, lambda schema, table: Relation(Name(schema or ""), Name(table)), {}, on_env_var
    )


def plain_renderer(
    offline: RenderContext, environment: Environment, variables: Mapping[str, Any], library: Library, **facts: Any
) -> ValueRenderer:
    """Make a renderer for values that belong to no model."""
    this = TableReference(None, offline.connection["schema"], None)
    return ValueRenderer(offline, environment, Subject(this, Config({}), variables, facts), library)


@lru_cache(maxsize=8)
def _empty_template(environment: Environment) -> Template:
    return environment.from_string("")
