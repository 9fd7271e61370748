"""Refusing an operation before it runs, where one small argument could make it fill the memory."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence, Sized
from string import Formatter
from typing import Any

from airflow_incremental.model.jinja.limits import budget
from airflow_incremental.model.jinja.limits.budget import ITEM, full_size, size

_PRINTF_FIELD = re.compile(r"%(?:\([^()]*\))?([-+ #\d.*]*)")
_NUMBER = re.compile(r"\d{1,18}")


def check_operator(operator: str, left: Any, right: Any) -> None:
    if isinstance(left, int) and isinstance(right, int):
        if operator == "**" and abs(left) > 1:
            budget.check_digits(math.log10(abs(left)) * max(0, min(right, budget.MAX_SIZE)))
        elif operator in ("*", "+"):
            bits = left.bit_length(), right.bit_length()
            budget.check_digits((sum(bits) if operator == "*" else max(bits)) * math.log10(2))
    elif operator == "*":
        budget.check_size(max(size(left), size(right)) * _widest([left, right]))
    elif operator == "%" and isinstance(left, str):
        budget.check_size(_printf([left, *(right if isinstance(right, tuple) else [right])]))


def check_filter(name: str, arguments: Sequence[Any]) -> None:
    """The value that is filtered comes first."""
    if estimate := _FILTERS.get(name):
        budget.check_size(estimate(arguments))


def check_function(name: str, arguments: Sequence[Any]) -> None:
    """Check a function or method of Python's or Jinja's own. A method's owner comes first."""
    if estimate := _FUNCTIONS.get(name):
        budget.check_size(estimate(arguments))


def _widest(arguments: Sequence[Any]) -> int:
    return max((abs(each) for each in arguments if isinstance(each, int)), default=0)


def _width(arguments: Sequence[Any]) -> int:
    return _widest(arguments[1:])


def _items(arguments: Sequence[Any]) -> int:
    return ITEM * _widest(arguments)


def _filler(arguments: Sequence[Any]) -> int:
    """The size of what is put in at each place, given as a width or as a text."""
    return max([_width(arguments), *map(size, arguments[1:])])


def _at_each(mark: str) -> Callable[[Sequence[Any]], int]:
    return lambda arguments: (str(arguments[0]).count(mark) + 1) * _filler(arguments)


def _wrapped(arguments: Sequence[Any]) -> int:
    lines = size(arguments[0]) // (_width(arguments) or 79)
    return lines * max(map(size, arguments[1:]), default=1)


def _indented_items(arguments: Sequence[Any]) -> int:
    return full_size(arguments[0]) // ITEM * _filler(arguments)


def _joined(arguments: Sequence[Any]) -> int:
    """The filter takes the items first, and the method the separator."""
    return math.prod(len(each) if isinstance(each, Sized) else 1 for each in arguments[:2])


def _replaced(arguments: Sequence[Any]) -> int:
    if len(arguments) < 3 or not isinstance(arguments[0], str):
        return 0
    text, old, new, *count = arguments
    places = min([text.count(str(old)), *(each for each in count if isinstance(each, int) and each >= 0)])
    return int(places * size(new))


def _substituted(arguments: Sequence[Any]) -> int:
    """``re.sub``, or a pattern's ``sub``."""
    if len(arguments) < 3 or size(arguments[1]) * size(arguments[2]) <= budget.MAX_SIZE:
        return 0
    pattern, new, text, *_ = arguments
    return size(new) * sum(1 for _ in re.finditer(pattern, text))


def _printf(arguments: Sequence[Any]) -> int:
    text, *values = arguments
    return _formatted(_PRINTF_FIELD.findall(str(text).replace("%%", "")), values)


def _braces(arguments: Sequence[Any]) -> int:
    text, *values = arguments
    return _formatted([field or "" for _, name, field, _ in Formatter().parse(text) if name is not None], values)


def _formatted(fields: Sequence[str], values: Sequence[Any]) -> int:
    widths = sum(int(number) for field in fields for number in _NUMBER.findall(field))
    given_widths = sum("*" in field or "{" in field for field in fields) * _widest(values)
    # Fields beyond the number of values print one of them again.
    repeats = max(0, len(fields) - len(values)) * max(map(full_size, values), default=0)
    return widths + given_widths + repeats


_FILTERS: dict[str, Callable[[Sequence[Any]], int]] = {
    "batch": lambda arguments: _items(arguments[:2]) if len(arguments) > 2 else 0,
    "center": _width,
    "format": _printf,
    "indent": _at_each("\n"),
    "join": _joined,
    "replace": _replaced,
    # It computes ten to the power of its precision.
    "round": lambda arguments: _width(arguments) * (budget.MAX_SIZE // budget.MAX_DIGITS),
    "slice": lambda arguments: _items(arguments[:2]),
    "tojson": _indented_items,
    "wordwrap": _wrapped,
}
_FUNCTIONS: dict[str, Callable[[Sequence[Any]], int]] = {
    **dict.fromkeys(("center", "ljust", "rjust", "zfill", "to_bytes"), _width),
    **dict.fromkeys(("tee", "product", "permutations", "combinations", "combinations_with_replacement"), _items),
    **dict.fromkeys(("format", "format_map"), _braces),
    **dict.fromkeys(("sub", "subn"), _substituted),
    "expandtabs": _at_each("\t"),
    # Each of its paragraphs has up to a hundred words.
    "generate_lorem_ipsum": lambda arguments: 1000 * _widest(arguments),
    "join": _joined,
    "replace": _replaced,
}
