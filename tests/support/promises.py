"""
What a target must hold after a run, worked out from the promises alone.

There is no resume point here: whatever a run chooses to read, every committed row must have arrived, once.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import permutations

# Each column's types from narrow to wide, with a value that needs that type.
WIDENINGS = {
    "amount": {"integer": 7, "bigint": 2**53 + 1, "numeric": Decimal("1.5")},
    "price": {"numeric(10,2)": Decimal("9.99"), "numeric(12,4)": Decimal("0.1234")},
    "label": {"character varying(3)": "abc", "text": "abc and more"},
}


class Refused(Exception):
    """The run must fail, with a message that matches this one."""


@dataclass(frozen=True)
class Row:
    """One version of a source row. Only twins share a serial."""

    serial: int
    id: int | None
    region: str | None
    at: object
    amount: int | Decimal
    price: Decimal
    label: str

    @property
    def key(self):
        return self.id, self.region

    def value(self, column):
        return (self.serial % 3 or None) if column.startswith("extra_") else getattr(self, column)


@dataclass(frozen=True)
class Stored:
    """
    A row of the target, with the values that each column may have.

    There is a choice only where a run is free to read an old row again, and so to fill a column added since.
    """

    row: Row
    allowed: dict[str, set]

    def accepts(self, found):
        return all(value in self.allowed.get(column, {None}) for column, value in found.items())


@dataclass(frozen=True)
class Target:
    types: dict[str, str] = field(default_factory=dict)
    rows: list[Stored] = field(default_factory=list)

    def differences(self, found_rows):
        """The rows, as (promised, found), of each serial for which the two disagree."""
        promised = _grouped(self.rows, lambda stored: stored.row.serial)
        found = _grouped(found_rows, lambda row: row["serial"])
        pairs = [(promised[serial], found[serial]) for serial in sorted({*promised, *found})]
        return [pair for pair in pairs if not _pair_off(*pair)]


def after_run(target, source, types, strategy, on_schema_change, full_refresh):
    """The promised target and whether the run rebuilds it. `target` is None before the first load."""
    rebuilds = target is not None and (full_refresh or (on_schema_change == "full_refresh" and target.types != types))
    if target is None or rebuilds:
        target = Target(dict(types))
    new_types = _types_after(target.types, types, source, on_schema_change)
    loaded = [column for column in new_types if column in types]
    kept = [Stored(old.row, {c: old.allowed[c] for c in new_types if c in old.allowed}) for old in target.rows]
    return Target(new_types, STRATEGIES[strategy](kept, source, loaded)), rebuilds


def _types_after(stored, incoming, source, mode):
    if (mode == "fail" and stored != incoming) or (mode == "ignore" and stored.keys() - incoming.keys()):
        raise Refused("on_schema_change")
    if mode == "ignore":
        return {
            column: kind if all(_fits(row, column, kind) for row in source) else incoming[column]
            for column, kind in stored.items()
        }
    return stored | incoming if mode == "append_new_columns" else dict(incoming)


def _fits(row, column, kind):
    if column not in WIDENINGS:
        return True
    kinds, values = zip(*WIDENINGS[column].items(), strict=True)
    return values.index(row.value(column)) <= kinds.index(kind)


def _append(stored, source, loaded):
    before, now = Counter(old.row for old in stored), Counter(source)
    arrived, left = now - before, before - now
    if {row.at for row in arrived} & {row.at for row in left}:
        raise Refused("Set unique_key")
    return stored + [_written(row, loaded) for row in arrived.elements()]


def _merge(stored, source, loaded):
    by_key = {old.row.key: old for old in stored}
    for key, versions in _grouped(source, lambda row: row.key).items():
        newest_at = max((row.at for row in versions if row.at is not None), default=None)
        newest, *rivals = {row for row in versions if row.at == newest_at}
        if rivals:
            raise Refused("more than once with different values")
        old = by_key.get(key)
        if old is None:
            by_key[key] = _written(newest, loaded)
        elif old.row == newest:
            by_key[key] = _perhaps_rewritten(old, loaded)
        else:
            by_key[key] = Stored(newest, old.allowed | _written(newest, loaded).allowed)
    return list(by_key.values())


def _delete_insert(stored, source, loaded):
    keys = {row.key for row in source}
    result = [old for old in stored if old.row.key not in keys]
    copies = _grouped(stored, lambda old: old.row)
    for row in source:
        if copies[row]:
            old = copies[row].pop()
            # Rewriting is deleting and inserting, which empties the columns that the query no longer has.
            result.append(_perhaps_rewritten(old, {*loaded, *old.allowed}, emptied=old.allowed.keys() - loaded))
        else:
            result.append(_written(row, loaded))
    return result


STRATEGIES = {"append": _append, "merge": _merge, "delete+insert": _delete_insert}


def _written(row, loaded):
    return Stored(row, {column: {row.value(column)} for column in loaded})


def _perhaps_rewritten(old, columns, emptied=()):
    fresh = {column: None if column in emptied else old.row.value(column) for column in columns}
    return Stored(old.row, old.allowed | {c: old.allowed.get(c, {None}) | {value} for c, value in fresh.items()})


def _pair_off(promised, found):
    return len(promised) == len(found) and any(all(map(Stored.accepts, p, found)) for p in permutations(promised))


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
