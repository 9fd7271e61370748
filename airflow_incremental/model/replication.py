"""Which tables of a source schema are copied, and the model that copies each."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from airflow_incremental.errors import IncrementalError, did_you_mean, prefaced
from airflow_incremental.model import fingerprint
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Claim, Definition
from airflow_incremental.model.options import OPTION_NAMES, combine, is_inert, parse
from airflow_incremental.model.options.values import listed, read_flag
from airflow_incremental.model.windows import Backfill
from airflow_incremental.postgres.names import Name, Relation

Names = str | Sequence[str]

_MARK_VERSION = 1
_MAX_CONCURRENCY = 64
_WILDCARD = re.compile(r"[*?\[]")
_HOOK_OPTIONS = (
    "source_schema",
    "include",
    "exclude",
    "overrides",
    "take_over",
    "concurrent_tables",
    "single_snapshot",
    "allow_empty",
)
_OVERRIDE_KEYS = {*OPTION_NAMES, "target", "sql"} - {"schema", "source_conn_id"}


@dataclass(frozen=True)
class SourceTable:
    """
    A table as its database lists it.

    :param rows: SQL, to stand after FROM there, for its own rows.
    :param key: its primary key, empty if it has none.
    :param size: in any unit, to compare with others of its schema.
    :param hides_rows: row security applies to the role.
    """

    schema: str
    name: str
    rows: str
    key: Sequence[str]
    size: int
    hides_rows: bool = False


@dataclass(frozen=True)
class TableCopy:
    """One table, and the model that copies it."""

    source: SourceTable
    target: Relation
    definition: Definition

    def may_set(self, *options: str) -> bool:
        """Whether the model could have one of them, as far as can be told before it is rendered."""
        return any(map(self.definition.arguments.get, options)) or "config" in self.definition.template.source


@dataclass(frozen=True)
class Replication:
    """
    A schema's copy as the user gave it. ``ReplicateSchemaOperator`` describes its arguments.

    :param rebuilt: names or patterns of the tables that are to be rebuilt.
    :param backfills: windows, by a table's name or a pattern.
    :param context: as for a ``Definition``. Likewise ``on_env_var``.
    """

    source_conn_id: str
    schema: str
    source_schema: str | None = None
    include: Names | None = None
    exclude: Names | None = None
    overrides: Mapping[str, Mapping[str, Any]] | None = None
    take_over: Names | bool | None = None
    concurrent_tables: int = 4
    single_snapshot: bool = True
    allow_empty: bool = False
    rebuilt: Sequence[str] = ()
    backfills: Mapping[str, Backfill] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)
    on_env_var: Callable[[str, str], None] = lambda value, name: None

    @classmethod
    def read(cls, source_conn_id: str, schema: str, full_refresh: object, options: Mapping[str, Any]) -> Replication:
        """From the hook's arguments."""
        if unknown := [name for name in options if name not in _HOOK_OPTIONS]:
            raise IncrementalError(f"unknown option {unknown[0]!r}.", did_you_mean(unknown[0], _HOOK_OPTIONS))
        return cls(source_conn_id, schema, **options, rebuilt=["*"] * read_flag("full_refresh", full_refresh or False))

    def check(self, conn_id: str) -> None:
        """Refuse whatever is wrong whichever tables the source has. ``conn_id`` is the target's."""
        if self.source_conn_id == conn_id:
            # Such a model is a local one, which shares no snapshot and under auto puts triggers on its source.
            raise IncrementalError(
                f"source_conn_id and conn_id are both {conn_id!r}.",
                "To copy within one database, give the source a connection of its own, which need only read.",
            )
        for name in ("source_conn_id", "schema", *(["source_schema"] if self.source_schema is not None else [])):
            _check_text(name, getattr(self, name))
        for name, given in (("include", self.include), ("exclude", self.exclude), ("take_over", self._taken_over)):
            _names(name, given)
        if self.include is not None and not self.include:
            raise IncrementalError(
                "the option include is empty.", "Name some tables, or leave it out to copy them all."
            )
        if type(self.concurrent_tables) is not int or not 1 <= self.concurrent_tables <= _MAX_CONCURRENCY:
            raise IncrementalError(
                f"concurrent_tables cannot be {self.concurrent_tables!r}.", f"Use 1 to {_MAX_CONCURRENCY}."
            )
        if not isinstance(self.single_snapshot, bool):
            raise IncrementalError(f"single_snapshot cannot be {self.single_snapshot!r}.", "Use True or False.")
        if not isinstance(self.overrides, Mapping | None):
            raise IncrementalError(f"overrides cannot be {self.overrides!r}.", "Give options by a table's name.")
        _names("overrides", list(self.overrides or ()))
        for name, options in (self.overrides or {}).items():
            with prefaced(f"in overrides[{name!r}]"):
                _check_override(options)

    def copies(self, tables: Sequence[SourceTable], schema: Name) -> list[TableCopy]:
        """The copies to make of those tables, the largest first. ``schema`` is the target's, as Postgres names it."""
        known = {table.name for table in tables}
        excluded = _all_named("the option exclude", self.exclude, known, may_match_none=True)
        chosen = (known if self.include is None else _all_named("the option include", self.include, known)) - excluded
        if not chosen:
            raise IncrementalError("the options include and exclude leave no table to copy.", "Change them.")
        # Options for one table win over those for a pattern.
        entries = sorted(self.overrides or {}, key=lambda entry: entry in known)
        overridden = {entry: _all_named("the option overrides", entry, known) for entry in entries}
        windows = {
            table: w for entry, w in self.backfills.items() for table in _all_named("the backfill", entry, chosen)
        }
        flagged = {
            "full_refresh": _all_named("the full refresh", self.rebuilt, chosen),
            "take_over": _all_named("take_over", self._taken_over, known),
            "allow_empty": chosen if self.allow_empty else set(),
        }
        found = []
        for table in sorted((each for each in tables if each.name in chosen), key=lambda each: (-each.size, each.name)):
            given: dict[str, Any] = {}
            for entry in entries:
                given |= (self.overrides or {})[entry] if table.name in overridden[entry] else {}
            given |= {flag: True for flag, names in flagged.items() if table.name in names}
            found.append(self._copy(table, schema, given, windows.get(table.name)))
        _check_distinct(found)
        return found

    @property
    def _taken_over(self) -> Names | None:
        return ["*"] * self.take_over if isinstance(self.take_over, bool) else self.take_over

    def _copy(self, table: SourceTable, schema: Name, given: dict[str, Any], backfill: Backfill | None) -> TableCopy:
        target = Relation(schema, Name(given.pop("target", table.name)))
        # A digest, since the history hides any word that is also a password.
        mark = f"/* copy {_MARK_VERSION}:{fingerprint.digest([self.source_conn_id, table.schema, table.name])[:16]} */"
        # As a string for Jinja, so that braces in a name are not taken for a template.
        sql = given.pop("sql", f"select * from {{{{ {table.rows!a} }}}}")
        options = {**_defaults(table, given), **given, "source_conn_id": self.source_conn_id}
        template, claim = Template.load(f"{mark} {sql}"), Claim(mark)
        definition = Definition(template, str(target), options, self.context, self.on_env_var, backfill, claim=claim)
        return TableCopy(table, target, definition)


def _defaults(table: SourceTable, given: Mapping[str, Any]) -> dict[str, Any]:
    strategy = str(given.get("incremental_strategy") or "").lower()
    key = {"unique_key": [str(Name(part)) for part in table.key]} if table.key and strategy != "append" else {}
    if given.get("materialized") not in (None, "incremental"):
        return key
    if strategy == "auto" or not (strategy or given.get("checkpoint_column")):
        return {**key, "incremental_strategy": "auto"}
    # Never an append by default: should the table lose its primary key, each update would add a row.
    return {**key, "incremental_strategy": "merge", "on_schema_change": "append_new_columns"}


def _all_named(option: str, given: Names | None, known: Collection[str], *, may_match_none: bool = False) -> set[str]:
    """The tables that names and patterns stand for. A name that is misspelt could lose a table, or leak one."""
    found: set[str] = set()
    for entry in _names(option, given):
        named = {entry} if entry in known else {name for name in known if fnmatchcase(name, entry)}
        if not named and not (may_match_none and _WILDCARD.search(entry)):
            raise IncrementalError(
                f"{option} names {entry!r}, which is not among the tables.", did_you_mean(entry, sorted(known))
            )
        found |= named
    return found


def _names(option: str, given: object) -> list[str]:
    names = listed([] if given is None else given)
    if not isinstance(names, list | tuple | set) or not all(name and isinstance(name, str) for name in names):
        raise IncrementalError(f"{option} cannot be {given!r}.", "Give names of tables, or patterns such as 'log_*'.")
    return list(names)


def _check_text(name: str, value: object) -> None:
    if not (value and isinstance(value, str)):
        raise IncrementalError(f"{name} cannot be {value!r}.", "Give it as text.")


def _check_override(options: object) -> None:
    if not isinstance(options, Mapping):
        raise IncrementalError(f"{options!r} is not a mapping.", "Write it as {'checkpoint_column': 'updated_at'}.")
    for name, value in options.items():
        if name in ("schema", "source_conn_id"):
            raise IncrementalError(
                f"the option {name} cannot be set for a single table.", "Copy this table with another task."
            )
        if name not in _OVERRIDE_KEYS and not is_inert(name, value):
            raise IncrementalError(f"unknown option {name!r}.", did_you_mean(str(name), sorted(_OVERRIDE_KEYS)))
        if name in ("target", "sql"):
            _check_text(name, value)
    if "." in options.get("target", ""):
        raise IncrementalError(
            "the option target contains a dot.", "Give only the table's name: all tables go into one schema."
        )
    if options.get("sql", "").strip().endswith(".sql"):
        raise IncrementalError("sql cannot name a file here.", "Give the SELECT itself.")
    parse(combine({}, {name: value for name, value in options.items() if name in OPTION_NAMES}))


def _check_distinct(copies: Sequence[TableCopy]) -> None:
    first: dict[Relation, TableCopy] = {}
    for copy in copies:
        if (other := first.setdefault(copy.target, copy)) is not copy:
            raise IncrementalError(
                f"both {other.source.name!r} and {copy.source.name!r} would be copied to {copy.target.label}.",
                "Give one of them another target in overrides.",
            )
