"""The type that dbt gives a seed's column, and its values as Postgres is to read them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal

# Gives a value in Postgres's spelling. Raises one of _MISFITS if the text is not of its type.
Reading = Callable[[str], str]

_MISFITS = (ValueError, ArithmeticError)
_CURRENCY_SIGNS = "؋$ƒ៛¥₡₱£€¢﷼₪₩₭₮₦฿₤₫"
# Beyond this, 12e4567 is surely a code.
_MAX_EXPONENT = 307
_SMALL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,8}")
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,8})\.[0-9]{0,30}[1-9]0*")
# 007 and 1,5 are numbers to dbt, but hardly the ones that were meant.
_ALTERED_NUMBER = re.compile(r"^\W*0\d|,(?!\d{3}(?!\d))|\..*,|_")
_DAY = r"(\d{4})-(\d\d?)-(\d\d?)"
_DATE = re.compile(_DAY)
_TIMESTAMP = re.compile(rf"{_DAY}\s+(\d\d?):(\d\d?):(\d\d?)")
_ISO_TIMESTAMP = re.compile(
    r"(\d{4})-?(\d\d)-?(\d\d)T(\d\d)(?::?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?)?(Z|[+-]\d\d(?::?\d\d)?)?"
)


def is_null(text: str) -> bool:
    return text.strip().lower() in ("", "null")


def _number(text: str) -> str:
    if _SMALL_INTEGER.fullmatch(text) or _PLAIN_NUMBER.fullmatch(text):
        return text
    bare = text.strip().strip("%")
    value = Decimal(bare.removeprefix("-").strip(_CURRENCY_SIGNS).replace(",", ""))
    if abs(value.adjusted()) > _MAX_EXPONENT:
        raise ValueError(text)
    value = value.copy_negate() if bare.startswith("-") else value
    if value.is_nan():
        return "NaN"
    return str(int(value)) if value.is_finite() and value == value.to_integral_value() else format(value, "f")


def _parts(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    if found := pattern.fullmatch(text.strip()):
        return found.groups("")
    raise ValueError(text)


def _date(text: str) -> str:
    return date(*map(int, _parts(_DATE, text))).isoformat()


def _moment(parts: Iterable[str]) -> str:
    year, month, day, hour, minute, second = (int(part or 0) for part in parts)
    return datetime(year, month, day, hour, minute, second).isoformat()


def _timestamp(text: str) -> str:
    return _moment(_parts(_TIMESTAMP, text))


def _iso_timestamp(text: str) -> str:
    *parts, fraction, zone = _parts(_ISO_TIMESTAMP, text)
    return f"{_moment(parts)}.{fraction[:6] or 0} {zone}".rstrip()


def _boolean(text: str) -> str:
    if (word := text.replace(",", "").strip().lower()) in ("true", "false"):
        return word
    raise ValueError(text)


# In dbt's order of preference. All of a column's values must fit one reading.
_TYPES: dict[Reading, str] = {
    _number: "integer",
    _date: "date",
    _timestamp: "timestamp",
    _iso_timestamp: "timestamp",
    _boolean: "boolean",
    str: "text",
}
# Where dbt's integer would overflow, the column gets the next type that holds its values.
_NUMBER_TYPES = ("integer", "bigint", "numeric", "float8")


@dataclass
class SeedColumn:
    """
    A column, and what its values so far say of its type.

    :param declared: its entry in ``column_types``, which leaves the reading of its values to Postgres.
    """

    header: str
    declared: str | None = None
    _readings: list[Reading] = field(default_factory=lambda: list(_TYPES))
    _number_type: int = 0
    _has_zones: bool = False
    _has_altered_numbers: bool = False

    @property
    def type(self) -> str:
        reading = self._reading
        return self.declared or (_NUMBER_TYPES[self._number_type] if reading is _number else _TYPES[reading])

    @property
    def has_zones(self) -> bool:
        """Whether some of its times end in a space and a zone."""
        return self._has_zones and self._reading is _iso_timestamp

    @property
    def has_altered_numbers(self) -> bool:
        return self._has_altered_numbers and self._reading is _number

    def consider(self, texts: Iterable[str]) -> None:
        if self._reading is not str:
            values = [text for text in set(texts) if not is_null(text)]
            self._readings = [reading for reading in self._readings if self._fits(reading, values)]

    def read(self, texts: Iterable[str]) -> list[str]:
        """The values for Postgres, with an empty text for NULL."""
        reading = self._reading
        return ["" if is_null(text) else reading(text) for text in texts]

    @property
    def _reading(self) -> Reading:
        return str if self.declared else self._readings[0]

    def _fits(self, reading: Reading, texts: list[str]) -> bool:
        try:
            values = list(map(reading, texts))
        except _MISFITS:
            return False
        if reading is _number:
            self._number_type = max([self._number_type, *map(_number_type, values)])
            self._has_altered_numbers |= any(map(_ALTERED_NUMBER.search, set(texts).difference(values)))
        elif reading is _iso_timestamp:
            self._has_zones |= any(" " in value for value in values)
        return True


def _number_type(value: str) -> int:
    """The place in ``_NUMBER_TYPES`` of the first that is fit for it."""
    if not value.lstrip("-").isdigit():
        return 3
    whole = int(value)
    return 0 if -(2**31) <= whole < 2**31 else 1 if -(2**63) <= whole < 2**63 else 2
