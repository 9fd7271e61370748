"""Column types, and which of them hold every value of which."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

_MODIFIER = re.compile(r"\((\d+)(?:,(-?\d+))?\)")
_FAMILY_OF = {"character": "bpchar", "bit": "bit varying"}
_INTEGER_DIGITS = {"smallint": 5, "integer": 10, "bigint": 19}
_FLOATS = {"real", "double precision"}
_STRINGS = {"text", "character varying", "bpchar"}
_WIDER_FAMILIES = {
    "smallint": {"integer", "bigint", "real", "double precision"},
    "integer": {"bigint", "double precision"},
    "real": {"double precision"},
    "date": {"timestamp without time zone"},
}
_SIZED_FAMILIES = {
    "bpchar",
    "bit varying",
    "interval",
    "time with time zone",
    "time without time zone",
    "timestamp with time zone",
    "timestamp without time zone",
}


@dataclass(frozen=True)
class ColumnType:
    """
    A type as ``format_type`` prints it, which is also valid SQL.

    :param declared: the column's own type.
    :param base: the same with domains resolved.
    """

    declared: str
    base: str

    @classmethod
    def of(cls, sql: str) -> ColumnType:
        return cls(sql, sql)

    def __str__(self) -> str:
        return self.declared

    @property
    def is_domain(self) -> bool:
        return self.declared != self.base

    @property
    def is_array(self) -> bool:
        return self.base.endswith("[]")

    @cached_property
    def family(self) -> str:
        """The (element) type without length, precision or scale."""
        element = self.base.removesuffix("[]")
        bare = element if '"' in element else _MODIFIER.sub("", element)
        return _FAMILY_OF.get(bare, bare)

    @property
    def unconstrained(self) -> ColumnType:
        return self._shaped(self.family)

    @property
    def is_number(self) -> bool:
        return not self.is_array and self.family in {*_INTEGER_DIGITS, *_FLOATS, "numeric"}

    @property
    def is_integer(self) -> bool:
        return not self.is_array and self.family in _INTEGER_DIGITS

    @property
    def is_time(self) -> bool:
        return not self.is_array and (self.family == "date" or self.family.startswith("timestamp with"))

    def holds(self, other: ColumnType) -> bool:
        """Whether every value of ``other`` is stored in this type unchanged."""
        if self.base == other.base:
            return True
        if self.is_array != other.is_array:
            return False
        if self.family == "numeric":
            return self._holds_number(other)
        if self.family in ("text", "character varying"):
            return other.family in _STRINGS and self._is_as_long_as(other)
        if self.family == other.family:
            return self.family in _SIZED_FAMILIES and not self.base.startswith("bit(") and self._is_as_long_as(other)
        return self.family in _WIDER_FAMILIES.get(other.family, ())

    def widened_for(self, other: ColumnType) -> ColumnType | None:
        """A type that holds the values of both, if there is one."""
        if self.holds(other):
            return self
        if other.holds(self):
            return ColumnType.of(other.base)
        same = [self.family] if self.family == other.family else []
        candidates = (self._shaped(family) for family in (*same, "numeric", "double precision", "text"))
        return next((wide for wide in candidates if wide.holds(self) and wide.holds(other)), None)

    @property
    def _size(self) -> tuple[int, int] | None:
        """Length or precision, and scale."""
        found = _MODIFIER.search(self.base)
        return (int(found[1]), int(found[2] or 0)) if found else None

    def _shaped(self, element: str) -> ColumnType:
        return ColumnType.of(element + "[]" * self.is_array)

    def _is_as_long_as(self, other: ColumnType) -> bool:
        return self._size is None or (other._size is not None and self._size >= other._size)

    def _holds_number(self, other: ColumnType) -> bool:
        if other.family != "numeric" and other.family not in _INTEGER_DIGITS:
            return False
        theirs = other._size if other.family == "numeric" else (_INTEGER_DIGITS[other.family], 0)
        if self._size is None or theirs is None:
            return self._size is None
        (precision, scale), (their_precision, their_scale) = self._size, theirs
        return scale >= their_scale and precision - scale >= their_precision - their_scale


TEXT = ColumnType.of("text")
TIMESTAMP = ColumnType.of("timestamp without time zone")
TIMESTAMPTZ = ColumnType.of("timestamp with time zone")
