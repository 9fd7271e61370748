"""Rendering the Jinja in a YAML value."""

from __future__ import annotations

import re
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from typing import Any

from jinja2 import Undefined
from jinja2.runtime import Context

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.environment import DbtContext
from airflow_incremental.model.jinja.dbt.relations import TableReference
from airflow_incremental.model.jinja.rendering import Rendering
from airflow_incremental.project import shortcut
from airflow_incremental.project.unknown import UnknownFact

_ONE_EXPRESSION = re.compile(r"\s*\{\{-?((?:(?!\}\}).)*?)-?\}\}\s*", re.DOTALL)


class Values(Rendering):
    _expanding: tuple[str, ...] = ()

    @cached_property
    def jinja_context(self) -> Context:
        return DbtContext(self._environment, self.context, None, {})

    def value(self, written: Any, origin: str) -> Any:
        """As in dbt, text that is one expression keeps that expression's type."""
        if isinstance(written, dict):
            return {key: self.value(item, origin) for key, item in written.items()}
        if isinstance(written, list):
            return [self.value(item, origin) for item in written]
        if not isinstance(written, str) or "{" not in written:
            return written
        if expression := _ONE_EXPRESSION.fullmatch(written):
            found = self._evaluate(expression[1], origin)
            if isinstance(found, UnknownFact):
                return str(found)
            if not isinstance(found, Undefined):
                return found
        return self.text(written, origin)

    def _expand(self, name: str, value: Any) -> Any:
        if not (isinstance(value, str) and "{" in value):
            # A template is rendered several times, and may append to the list that it gets.
            return deepcopy(value) if isinstance(value, list | dict) else value
        if name in (outer := self._expanding):
            raise IncrementalError(f"var({name!r}) is defined by itself.", "Give it a value.")
        self._expanding = (*outer, name)
        try:
            found = self.value(value, f"var({name!r})")
        finally:
            self._expanding = outer
        return found if isinstance(found, TableReference) else str(found)

    def _evaluate(self, expression: str, origin: str) -> Any:
        with suppress(shortcut.InDoubt):
            return shortcut.evaluate(expression, self.jinja_context)
        kept: list[Any] = []
        self.text(f"{{% do keep_value(({expression})) %}}", origin, keep_value=kept.append)
        return kept[0]
