"""What to select, as a tree: from dbt's ``--select`` syntax, or from a definition in selectors.yml."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model.options.values import listed, read_flag
from airflow_incremental.project.reading.files import composed
from airflow_incremental.project.reading.flags import INDIRECT_SELECTIONS

Selectors = str | Sequence[str] | None

_TERM = re.compile(r"(?P<at>@)?(?:(?P<up>\d*)\+)?(?:(?P<method>[\w.]+):)?(?P<value>[^+]+)(?:\+(?P<down>\d*))?")


class Criterion(NamedTuple):
    """
    The nodes that one method finds, and their relatives.

    :param parents: how many steps up to go, where None is all the way. Likewise ``children``.
    :param indirect_selection: None leaves it to the project's flag.
    """

    text: str
    method: str
    value: str
    parents: int | None = 0
    children: int | None = 0
    childrens_parents: bool = False
    indirect_selection: str | None = None


class Combination(NamedTuple):
    """:param pools_tests: a test may come with models that different parts select, as on dbt's command line."""

    operation: Literal["union", "intersection", "difference"]
    parts: Sequence[Criterion | Combination]
    pools_tests: bool = False


def from_argument(argument: str, selectors: str | Sequence[str]) -> Combination:
    texts = listed(selectors)
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise IncrementalError(f"{argument} cannot be {selectors!r}.", "Give text, such as 'orders+', or a list of it.")
    words = [[from_term(argument, term) for term in word.split(",")] for word in " ".join(texts).split()]
    return Combination("union", [Combination("intersection", terms, True) for terms in words], True)


def from_definition(origin: str, definition: Any) -> Criterion | Combination:
    match definition:
        case str():
            return from_term(origin, definition)
        case {"union": list(parts)} if len(definition) == 1:
            return _from_list(origin, "union", parts)
        case {"intersection": list(parts)} if len(definition) == 1:
            return _from_list(origin, "intersection", parts)
        case {"method": str(), "value": str() | int() | float(), **rest}:
            return _without(origin, _from_mapping(origin, definition), [rest] if "exclude" in rest else [])
        case dict() if len(definition) == 1 and not isinstance(value := next(iter(definition.values())), list | dict):
            return _from_mapping(origin, {"method": next(iter(definition)), "value": value})
    raise IncrementalError(
        f"cannot read {definition!r} in {origin}.",
        "Give text such as tag:daily, a method and a value, or one list under union or intersection.",
    )


def from_term(origin: str, text: str) -> Criterion:
    term = _TERM.fullmatch(composed(text))
    if term is None:
        raise IncrementalError(
            f"cannot read {text!r} in {origin}.", "Write, for example, +orders, orders+2 or tag:daily."
        )
    value = term["value"]
    is_path, is_file = "/" in value or "\\" in value, value.lower().endswith((".sql", ".py", ".csv"))
    method = term["method"] or ("path" if is_path else "file" if is_file else "fqn")
    up, down = (0 if steps is None else int(steps) if steps else None for steps in term.group("up", "down"))
    return Criterion(text, method, value, up, down, bool(term["at"]))


def _from_mapping(origin: str, given: Mapping[str, Any]) -> Criterion:
    def is_on(key: str) -> bool:
        return read_flag(f"{key} in {origin}", given.get(key) or False)

    def steps(key: str) -> int | None:
        depth = given.get(f"{key}_depth") or None
        if depth and not str(depth).isdecimal():
            raise IncrementalError(f"{key}_depth in {origin} cannot be {depth!r}.", "Give a whole number.")
        return (depth and int(depth)) if is_on(key) else 0

    if (mode := given.get("indirect_selection")) not in (None, *INDIRECT_SELECTIONS):
        raise IncrementalError(
            f"indirect_selection in {origin} cannot be {mode!r}.", did_you_mean(str(mode), INDIRECT_SELECTIONS)
        )
    method, value = str(given["method"]), composed(str(given["value"]))
    relatives = (steps("parents"), steps("children"), is_on("childrens_parents"))
    return Criterion(f"{method}:{value}", method, value, *relatives, mode)


def _from_list(origin: str, operation: Literal["union", "intersection"], parts: list[Any]) -> Criterion | Combination:
    # As in dbt, a part that has an exclude is nothing but that, whatever else it says.
    exclusions = [part for part in parts if isinstance(part, dict) and "exclude" in part]
    included = [from_definition(origin, part) for part in parts if part not in exclusions]
    return _without(origin, Combination(operation, included), exclusions)


def _without(origin: str, kept: Criterion | Combination, exclusions: list[Any]) -> Criterion | Combination:
    excluded = [from_definition(origin, {"union": listed(each["exclude"])}) for each in exclusions]
    return Combination("difference", [kept, *excluded]) if excluded else kept
