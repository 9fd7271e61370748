"""Counting the work of a rendering, and measuring its values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from airflow_incremental.errors import IncrementalError

T = TypeVar("T")

MAX_STEPS = 1_000_000
MAX_SIZE = 10_000_000
MAX_HANDLED = 250_000_000
MAX_DIGITS = 4_000
ITEMS_A_BUDGET = 25
# The size of an item of a list, in characters.
ITEM = 10
# A macro, or a template within a template, takes that much longer than the turn of a loop.
TEMPLATE_STEPS = 5

TEXTS = (str, bytes)
_VIEWS: tuple[Any, ...] = (type({}.keys()), type({}.values()), type({}.items()))
COLLECTIONS: tuple[type[Collection[Any]], ...] = (list, tuple, dict, set, frozenset, range, *_VIEWS)

_REMEDY = "Look for a loop or a macro that does not end, or a value that keeps growing. Put large data in a table."


class TooMuchWork(IncrementalError):
    """A rendering has used up its budget."""


@dataclass(slots=True)
class _Spent:
    steps: int = 0
    handled: int = 0
    scale: float = 1


# Not in the template's context, which an imported macro does not see.
_spent: ContextVar[_Spent | None] = ContextVar("spent", default=None)


@contextmanager
def counting() -> Iterator[None]:
    """Give the block a budget. One within another shares the outer one's."""
    token = _spent.set(_spent.get() or _Spent())
    try:
        spend(steps=TEMPLATE_STEPS)
        yield
    finally:
        _spent.reset(token)


def allow_for(items: int) -> None:
    """Let the rendering go through that many of a project's nodes and columns, as packages that store them do."""
    if spent := _spent.get():
        spent.scale = max(spent.scale, 1 + items / ITEMS_A_BUDGET)


def spend(steps: int = 0, characters: int = 0) -> None:
    spent = _spent.get() or _Spent()
    spent.steps += steps
    spent.handled += characters
    if spent.steps > MAX_STEPS * spent.scale:
        raise TooMuchWork(f"the Jinja takes more than {MAX_STEPS * spent.scale:,.0f} steps.", _REMEDY)
    if spent.handled > MAX_HANDLED * spent.scale:
        raise TooMuchWork(f"the Jinja handles more than {MAX_HANDLED * spent.scale:,.0f} characters in all.", _REMEDY)


def check_size(characters: int) -> None:
    if characters > MAX_SIZE:
        raise IncrementalError(
            f"the Jinja makes a value of more than {MAX_SIZE:,} characters or {MAX_SIZE // ITEM:,} items.", _REMEDY
        )


def check_digits(digits: float) -> None:
    if digits > MAX_DIGITS:
        raise IncrementalError(f"the Jinja makes a number of more than {MAX_DIGITS:,} digits.", _REMEDY)


def size(value: object) -> int:
    """The size of a text, or of a collection without what its items hold."""
    if isinstance(value, TEXTS):
        return len(value)
    return ITEM * len(value) if isinstance(value, COLLECTIONS) else 0


def full_size(value: object) -> int:
    """The size with all that the value holds, as often as it would print. Counting stops past the limit."""
    if not isinstance(value, COLLECTIONS):
        return size(value)
    total = 0
    pending: list[Any] = [value]
    while pending and total <= MAX_SIZE:
        each = pending.pop()
        total += size(each)
        if isinstance(each, COLLECTIONS) and not isinstance(each, range):
            pending += (*each, *each.values()) if isinstance(each, dict) else each
    return total


def stepped(value: T) -> T:
    spend(steps=1)
    return value


def made(value: T) -> T:
    """Count a new value."""
    if characters := size(value):
        check_size(characters)
        spend(characters=characters)
    return value


def printed(value: T) -> T:
    """Count a value that may become text."""
    characters = full_size(value)
    check_size(characters)
    spend(1, characters)
    return value


def searched(value: T) -> T:
    """Count a pass over a value, which is cheaper than making it. Sets and mappings are searched without one."""
    if isinstance(value, str | list | tuple):
        spend(characters=size(value) // ITEM)
    return value


def drawn(items: Iterable[T]) -> Iterator[T]:
    """Count each item of an iterator, which may have no end."""
    for item in items:
        spend(steps=1)
        yield made(item)
