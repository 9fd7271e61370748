"""Counting what a template's operators, calls and filters do."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from typing import Any

from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import SandboxedEnvironment

from airflow_incremental.model.jinja.limits import budget, estimates

# These take a collection of any size in no time.
_FREE = frozenset({"attr", "count", "d", "default", "first", "last", "length", "random"})
# These go through a collection, but print nothing of what its items hold.
_SHALLOW = frozenset(
    "batch dictsort groupby items list map max min reject rejectattr reverse select selectattr slice sort sum unique "  # noqa: SIM905
    "dict Namespace _return".split()
)
_SEARCHING_METHODS = frozenset({"copy", "count", "index", "insert", "remove", "reverse", "sort"})
# A DAG's own function may have the name of one of theirs, and mean something else.
_STANDARD_OWNERS = (str, bytes, int, re.Pattern)
_STANDARD_MODULES = ("itertools", "re", "jinja2.utils")
# Jinja adds them to each call within a loop or a block.
_OWN_KEYWORDS = ("_loop_vars", "_block_vars")


def operate(context: Context | None, operator: str, left: Any, right: Any) -> Any:
    budget.spend(steps=1)
    estimates.check_operator(operator, left, right)
    if operator == "%" and isinstance(left, str):
        budget.printed(right)
    return budget.made(SandboxedEnvironment.default_binop_table[operator](left, right))


def call(invoke: Callable[..., Any], function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Have ``invoke`` call a function of the template's."""
    if isinstance(function, Macro | LoopContext):
        # Its body counts for itself.
        budget.spend(steps=budget.TEMPLATE_STEPS)
        return invoke(function, *arguments, **keywords)
    name = getattr(function, "__name__", "")
    # The sandbox wraps str.format.
    owner = getattr(getattr(function, "__wrapped__", function), "__self__", None)
    if isinstance(owner, list | dict | set):
        budget.spend(1, budget.size(owner) // budget.ITEM if name in _SEARCHING_METHODS else 0)
        before, result = budget.size(owner), invoke(function, *arguments, **keywords)
        budget.check_size(after := budget.size(owner))
        budget.spend(characters=max(0, after - before))
        return budget.made(result) if name == "copy" else result
    is_method = isinstance(owner, _STANDARD_OWNERS)
    if is_method and name == "join":
        arguments = _listed(arguments)
    given = [*arguments, *(value for key, value in keywords.items() if key not in _OWN_KEYWORDS)]
    _count(name, given)
    if is_method:
        estimates.check_function(name, [budget.searched(owner), *given])
    elif getattr(function, "__module__", None) in _STANDARD_MODULES:
        estimates.check_function(name, given)
    result = invoke(function, *arguments, **keywords)
    return budget.drawn(result) if type(result).__module__ == "itertools" else budget.made(result)


def limited_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    if name in _FREE:
        return function
    # Some are given the environment or the context first.
    skipped = int(hasattr(function, "jinja_pass_arg"))

    @wraps(function)
    def limited(*arguments: Any, **keywords: Any) -> Any:
        if name == "join":
            arguments = _listed(arguments)
        given = [*arguments[skipped:], *keywords.values()]
        _count(name, given)
        estimates.check_filter(name, given)
        return budget.made(function(*arguments, **keywords))

    return limited


def joined(pieces: Any) -> str:
    """Put the text of a macro or a block together."""
    pieces = list(pieces)
    characters = sum(map(len, pieces))
    budget.check_size(characters)
    budget.spend(characters=characters)
    return "".join(pieces)


def _count(name: str, arguments: Sequence[Any]) -> None:
    sizes = list(map(budget.size if name in _SHALLOW else budget.full_size, arguments))
    budget.check_size(max(sizes, default=0))
    budget.spend(1, sum(sizes))


def _listed(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Only a list tells how often a separator will be repeated."""
    return tuple(list(each) if isinstance(each, Iterator) else each for each in arguments)
