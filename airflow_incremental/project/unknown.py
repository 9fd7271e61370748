"""What ``target`` says of the connection while a DAG is parsed, when that is not read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.adapter import UNKNOWN_FACT


class UnknownFact(str):
    """
    It can be passed on, but not tested.

    :param on_test: takes the error in place of its being raised. The test is then false.
    """

    __slots__ = ("_name", "_on_test")
    _name: str
    _on_test: Callable[[IncrementalError], None] | None

    def __new__(cls, name: str, on_test: Callable[[IncrementalError], None] | None = None) -> UnknownFact:
        fact = super().__new__(cls, f"{UNKNOWN_FACT}{name}>")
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

    def _itself(self, *arguments: Any) -> UnknownFact:
        return self

    def __ne__(self, other: object) -> bool:
        return not self._test()

    __eq__ = __contains__ = startswith = endswith = _test
    __hash__ = str.__hash__
    __getitem__ = lower = upper = strip = split = _itself  # type: ignore[assignment]
