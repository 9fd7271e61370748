"""The indexes that a model needs or declares."""

from __future__ import annotations

import re
import zlib
from collections.abc import Collection
from dataclasses import dataclass

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query, ValueStats, find_column
from airflow_incremental.engine.table import checks
from airflow_incremental.model.options import IndexOption
from airflow_incremental.postgres.catalog import Index, Table
from airflow_incremental.postgres.names import Name, Relation, commas, hashed, literal, match, suffixed

_KEY_TAG = "_merge_key_"
_HASH_TAG = "_auto_[0-9a-f]{8}_"
_LONG_TAG = "_long_[0-9a-f]{8}_"
# Well below a btree's limit, since a value may compress less well there than in its table.
_ENTRY_BYTES = 2000


@dataclass(frozen=True)
class IndexSpec:
    """
    An index that the table should have.

    :param parts: columns, or expressions as the user wrote them.
    :param declared: asked for by the user. Otherwise any index that serves look-ups on these columns will do.
    :param ordered: it must serve ranges too.
    :param own_tag: the tag of an index of the provider's own, which no other can stand in for.
    """

    parts: tuple[Name | str, ...]
    method: str = "btree"
    unique: bool = False
    declared: bool = False
    ordered: bool = False
    own_tag: str = ""

    @property
    def definition(self) -> str:
        return f"using {Name(self.method)} ({commas(self.parts)})"

    @property
    def columns_in_words(self) -> str:
        return commas(part.label if isinstance(part, Name) else part for part in self.parts)

    @property
    def tag(self) -> str:
        """Part of the index's name, by which it is recognised later."""
        if self.unique and not self.declared:
            return _KEY_TAG
        return self.own_tag or f"_{zlib.crc32(f'{self.unique} {self.definition}'.encode()):08x}_"

    @property
    def long_tag(self) -> str:
        """The tag of the indexes that stand in for it, where the values are too long for it."""
        return f"_long_{zlib.crc32(commas(self.parts).encode()):08x}_"

    @property
    def as_built(self) -> Index:
        columns = tuple(part if isinstance(part, Name) else None for part in self.parts)
        return Index(Name(self.tag), self.method, columns, self.unique, primary=False, partial=False)

    def is_served_by(self, index: Index) -> bool:
        if (self.tag if self.declared else self.long_tag) in index.name.text:
            return True
        if index.partial:
            return False
        if self.declared:
            return (index.method, index.columns) == (self.method, self.parts) and index.unique >= self.unique
        if index.method != "btree":
            return index.method == "hash" and not self.ordered and index.columns == self.parts
        leads = set(index.columns[: len(self.parts)]) == set(self.parts)
        return leads or (len(self.parts) > 1 and index.keeps_unique(self.parts))


def missing(
    run: Run, query: Query, columns: Collection[Name], present: list[Index], *, is_new: bool = False
) -> list[IndexSpec]:
    """
    List the indexes that the model needs or declares, and that none of the ``present`` ones stands in for.

    :param columns: those that the table will have at the end of the run.
    :param is_new: the table is being built, so a unique index can prove, at no cost, that no key occurs twice.
    """
    wanted = [_declared(option, columns) for option in run.options.indexes]
    wanted += [IndexSpec(tuple(query.key), unique=is_new and _keeps_keys_unique(run))] if query.key else []
    wanted += [IndexSpec((query.ordered_by,), ordered=True)] if query.ordered_by else []
    wanted += _hash_index(query)
    if run.options.keeps_rows:
        wanted += [IndexSpec(tuple(names)) for names in checks.unique_columns(run, columns)]
        wanted += [IndexSpec((name,), ordered=True) for name in columns if name == query.dated_by]
    found, present = [], list(present)
    for index in wanted:
        if not any(map(index.is_served_by, present)):
            fitting = [index] if index.declared or not _is_too_long(query, index.parts) else _stand_ins(query, index)
            found += fitting
            present += (each.as_built for each in fitting)
    return found


def keep_unique(present: list[Index], key: list[Name]) -> bool:
    """Whether an index rules out that a key occurs twice, unless the key has a NULL in it."""
    return any(index.keeps_unique(key) for index in present)


def outdated(run: Run, query: Query, table: Table) -> list[Index]:
    """The provider's own indexes that the model has no more use for, or that forbid rows which it now has."""
    key = set(query.key) if _keeps_keys_unique(run) else None
    own = [index for index in table.indexes if re.search(f"{_KEY_TAG}[0-9a-f]+$", index.name.text)]
    hashes = [index for index in table.indexes if re.search(f"{_HASH_TAG}[0-9a-f]+$", index.name.text)]
    unfit = [
        index
        for index in table.indexes
        if (index in own and set(index.columns) != key)
        or (index.method == "btree" and _is_too_long(query, index.columns) and _is_own(index))
    ]
    return [
        *(index for index in unfit if not _is_referenced(run, table, index)),
        *(index for index in hashes if not any(each.is_served_by(index) for each in _hash_index(query))),
    ]


def has_hash_index(query: Query, table: Table) -> bool:
    return all(any(map(each.is_served_by, table.indexes)) for each in _hash_index(query))


def name_of(run: Run, table: Table, index: IndexSpec) -> Relation:
    words = "_".join(part.text if isinstance(part, Name) else "expr" for part in index.parts)
    # The table's oid keeps the name free even when a renamed copy of the table still has its old indexes.
    return Relation(table.relation.schema, suffixed(f"{run.target.name.text}_{words}", f"{index.tag}{table.oid:x}"))


def create(run: Run, table: Table, index: IndexSpec) -> None:
    name = name_of(run, table, index).name
    with run.log.step("index"):
        run.session.execute(f"create {'unique ' * index.unique}index {name} on {table.relation} {index.definition}")


def _hash_index(query: Query) -> list[IndexSpec]:
    typed = commas(f"{name} {query.columns[name].type_sql}" for name in query.hashed)
    tag = f"_auto_{zlib.crc32(typed.encode()):08x}_"
    return [IndexSpec((hashed(query.hashed),), declared=True, own_tag=tag)] if query.hashed else []


def _is_too_long(query: Query, parts: Collection[object]) -> bool:
    return sum(stats.longest for name, stats in query.measured.items() if name in parts) > _ENTRY_BYTES


def _stand_ins(query: Query, index: IndexSpec) -> list[IndexSpec]:
    """A btree on the short columns, and a hash index, which takes any length but only one column, on a long one."""
    stats = {part: query.measured.get(part, ValueStats()) for part in index.parts if isinstance(part, Name)}
    short = tuple(name for name in stats if stats[name].longest <= _ENTRY_BYTES / len(stats))
    long = max((name for name in stats if name not in short), key=lambda name: stats[name].distinct)
    found = [IndexSpec(short, declared=True, own_tag=index.long_tag)] if short else []
    # A hash index is slow to take in a value that many rows have.
    if all(stats[name].distinct <= stats[long].distinct for name in short):
        found.append(IndexSpec((long,), "hash", declared=True, own_tag=index.long_tag))
    return found


def _is_own(index: Index) -> bool:
    plain = IndexSpec(tuple(filter(None, index.columns))).tag
    return bool(re.search(f"({_KEY_TAG}|{_LONG_TAG}|{plain})[0-9a-f]+$", index.name.text))


def _is_referenced(run: Run, table: Table, index: Index) -> bool:
    """Whether a foreign key relies on the index."""
    name = literal(str(Relation(table.relation.schema, index.name)))
    return bool(run.session.rows(f"select 1 from pg_constraint where conindid = {name}::regclass and contype = 'f'"))


def _keeps_keys_unique(run: Run) -> bool:
    # Postgres cannot keep a key unique across partitions.
    return run.options.merges and not run.options.incremental_predicates and not run.options.partition_by


def _declared(option: IndexOption, columns: Collection[Name]) -> IndexSpec:
    def part(written: str) -> Name | str:
        # As in dbt, an entry may be "lower(email)" or "created_at desc".
        is_expression = match(written, columns) is None and re.search(r"[(\s]", written)
        return written if is_expression else find_column("indexes", written, columns, "the table does not have")

    return IndexSpec(tuple(map(part, option.columns)), option.type, option.unique, declared=True)
