"""
Giving the target its contract's constraints, wherever dbt would make a new table.

They are added once and then stay. A comment marks each as the contract's, so that it goes when the contract drops it.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from typing import NamedTuple

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.result import Counts, DryRun
from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.engine.sources.contract import Constraint, defaults_of
from airflow_incremental.engine.table import foreign_keys, hook_columns
from airflow_incremental.engine.table.foreign_keys import CONTRACT_MARK
from airflow_incremental.engine.write.operations import Operation
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import catalog, locks
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.errors import explained
from airflow_incremental.postgres.names import Name, commas, literal
from airflow_incremental.sql import parser


class _Stored(NamedTuple):
    name: Name
    kind: str
    definition: str
    comment: str
    columns: list[str]
    is_valid: bool


class Outdated(NamedTuple):
    """The constraints that a table is to lose, and the columns that may hold NULL again."""

    names: list[Name]
    nullable: list[Name]

    def removed_from(self, table: Table) -> Table:
        relaxed = {name: replace(table.columns[name], not_null=False) for name in self.nullable}
        kept = [index for index in table.indexes if index.name not in self.names]
        return replace(table, columns=table.columns | relaxed, indexes=kept)


def are_due(scope: Scope) -> bool:
    return scope.run.contract is not None and _is_build(scope)


def outdated(scope: Scope, table: Table) -> Outdated:
    """What the new rows need not meet."""
    names, nullable = _of_contract(scope, table)
    if _is_build(scope):
        named, optional = hook_columns.constraints_after_cleaning(scope.run, table)
        names, nullable = list(dict.fromkeys(names + named)), list(dict.fromkeys(nullable + optional))
    if nullable:
        # From Postgres 18 on, NOT NULL is a constraint too.
        names += [
            each.name for each in _stored(scope.run, table) if each.kind == "n" and Name(each.columns[0]) in nullable
        ]
    return Outdated(names, nullable)


def around(scope: Scope, table: Table, writes: list[Operation]) -> list[Operation]:
    """The writes to a table that stays, with what constraints need before and after them."""
    run = scope.run
    leaving = outdated(scope, table)
    writes = [*([_Drop(leaving)] if any(leaving) else []), *writes, *([Add()] if are_due(scope) else [])]
    may_be_referred_to = any(index.unique for index in table.indexes)
    is_dbt_s = run.contract or run.model.definition.namespace.adopts_tables
    return [_DespiteForeignKeys(writes)] if is_dbt_s and may_be_referred_to and _is_build(scope) else writes


class Add(Operation):
    """Add those that the target lacks, and validate a foreign key that its parent's rebuild has left NOT VALID."""

    def apply(self, run: Run, changes: ChangeSet) -> None:
        assert run.contract
        table = catalog.existing(run.session, run.target)
        with run.log.step("constraints"), explained("the table cannot keep its contract", "Fix the query or the data."):
            if clauses := _missing(run, table):
                locks.run_exclusively(run.session, _altering(run, commas(clauses)), table, run.options.lock_wait)
            for key in run.contract.foreign_keys:
                _add_foreign_key(run, table, key)
            for each in _stored(run, table):
                if not each.comment and any(_is_same(each, wanted) for wanted in _declared(run)):
                    run.session.execute(_marking(run, each.name, CONTRACT_MARK))
                elif each.kind == "f" and each.comment.startswith(CONTRACT_MARK) and not each.is_valid:
                    run.session.execute(f"alter table {run.target} validate constraint {each.name}")

    def describe(self, scope: Scope, found: DryRun) -> None:
        found.also.append("the rows must meet the contract's constraints")


@dataclass(frozen=True)
class _Drop(Operation):
    leaving: Outdated

    def apply(self, run: Run, changes: ChangeSet) -> None:
        # A foreign key to the table itself may have been set aside.
        drops = [f"drop constraint if exists {name}" for name in self.leaving.names]
        clauses = [*drops, *(f"alter {name} drop not null" for name in self.leaving.nullable)]
        statements = ";".join(f"alter table {run.target} {clause}" for clause in clauses)
        for index in changes.table.indexes:
            if index.name in self.leaving.names:
                statements += f"; drop index if exists {run.target.sibling(index.name.text)}"
        locks.run_exclusively(run.session, statements, changes.table, run.options.lock_wait)

    def describe(self, scope: Scope, found: DryRun) -> None:
        gone = [
            *(name.label for name in self.leaving.names),
            *(f"NOT NULL on {n.label}" for n in self.leaving.nullable),
        ]
        found.also.append(f"these constraints are dropped before the rows are written: {commas(gone)}")


@dataclass(frozen=True)
class _DespiteForeignKeys(Operation):
    """Apply operations, and if they fail, once more without the foreign keys of other models."""

    steps: list[Operation]

    def apply(self, run: Run, changes: ChangeSet) -> Counts:
        # An auto run that only adds rows is the usual case, and no foreign key objects to it.
        only_adds = run.options.strategy == "auto" and run.log.is_incremental and not changes.obsolete
        is_safe = only_adds and not any(isinstance(step, _Drop) for step in self.steps)
        if is_safe or not (keys := foreign_keys.of_models(run)):
            return self._apply_all(run, changes)
        try:
            with run.session.savepoint():
                counts = self._apply_all(run, changes)
                run.session.execute("set constraints all immediate")
                return counts
        except IncrementalError as error:
            if error.retryable:
                raise
        # The steps themselves give the table the keys that its contract still has.
        own = [key for key in keys if run.contract and key.table == run.target and key.is_contract_s]
        with foreign_keys.set_aside(run, keys, for_good=own):
            counts = self._apply_all(run, changes)
            run.session.execute("set constraints all immediate")
        return counts

    def describe(self, scope: Scope, found: DryRun) -> None:
        for step in self.steps:
            step.describe(scope, found)

    def needs_whole_table(self, changes: ChangeSet) -> bool:
        return any(step.needs_whole_table(changes) for step in self.steps)

    def _apply_all(self, run: Run, changes: ChangeSet) -> Counts:
        return sum((step.apply(run, changes) or Counts() for step in self.steps), Counts())


def _of_contract(scope: Scope, table: Table) -> Outdated:
    """What the contract no longer asks for, and what stands in the place of something that it does."""
    run = scope.run
    if not (run.contract and are_due(scope)):
        return Outdated([], [])
    declared, stored = run.contract.declared, _stored(run, table)
    leaving = [each.name for each in stored if each.kind != "n" and _is_outdated(run, each)]
    keyed = {column for each in stored if each.kind == "p" and each.name not in leaving for column in each.columns}
    optional = [name for name, column in declared.columns.items() if not column.not_null and name.text not in keyed]
    # An auto run may pass over the hook that has set NOT NULL.
    is_hook_s = scope.decision.is_incremental and run.options.post_hook
    nullable = [name for name in optional if name in table.columns and table.columns[name].not_null and not is_hook_s]
    return Outdated(leaving, nullable)


def _is_build(scope: Scope) -> bool:
    return not scope.decision.is_incremental or scope.run.options.strategy == "auto"


def _stored(run: Run, table: Table) -> list[_Stored]:
    rows = run.session.rows(f"""
        select conname, contype, pg_get_constraintdef(oid), coalesce(obj_description(oid, 'pg_constraint'), ''),
            array(select attname::text from pg_attribute where attrelid = conrelid and attnum = any (conkey)),
            convalidated
        from pg_constraint where conrelid = {table.oid} and conparentid = 0 order by oid""")
    return [_Stored(Name(name), *rest) for name, *rest in rows]


def _declared(run: Run) -> list[Constraint]:
    assert run.contract
    return run.contract.declared.constraints


def _is_same(stored: _Stored, declared: Constraint) -> bool:
    return stored.definition == declared.definition and declared.name in (None, stored.name)


def _is_outdated(run: Run, stored: _Stored) -> bool:
    assert run.contract
    is_marked, keys = stored.comment.startswith(CONTRACT_MARK), run.contract.foreign_keys
    if stored.kind == "f":
        # One that dbt made has no mark, and is known by its columns.
        return stored.comment not in map(_mark, keys) if is_marked else set(stored.columns) in map(_columns, keys)
    if any(_is_same(stored, each) for each in _declared(run)):
        return False
    has_key = any(each.definition.startswith("PRIMARY") for each in _declared(run))
    return is_marked or (stored.kind == "p" and has_key) or any(each.name == stored.name for each in _declared(run))


def _missing(run: Run, table: Table) -> list[str]:
    """Clauses of ALTER TABLE for all that it lacks but foreign keys."""
    assert run.contract
    declared, stored = run.contract.declared, _stored(run, table)
    present = [(table.columns[name], column) for name, column in declared.columns.items() if name in table.columns]
    defaults = defaults_of(run.session, run.target) if declared.defaults else {}
    return [
        *(f"alter {own.name} set not null" for own, wanted in present if wanted.not_null and not own.not_null),
        *(f"alter {name} set default {sql}" for name, sql in declared.defaults.items() if defaults.get(name) != sql),
        *(
            f"add {f'constraint {each.name}' if each.name else ''} {each.definition}"
            for each in declared.constraints
            if not any(_is_same(own, each) for own in stored)
        ),
    ]


def _add_foreign_key(run: Run, table: Table, key: str) -> None:
    before = _stored(run, table)
    if all(each.comment != _mark(key) for each in before):
        # It locks no reader out, so it can wait in line, where Postgres sees a deadlock with another model's run.
        run.session.execute(_altering(run, f"add {key}"))
        for name in {each.name for each in _stored(run, table)} - {each.name for each in before}:
            run.session.execute(_marking(run, name, _mark(key)))


def _altering(run: Run, clauses: str) -> str:
    # Postgres alters no table that has deferred checks outstanding.
    return f"set constraints all immediate; alter table {run.target} {clauses}"


def _mark(foreign_key: str) -> str:
    return f"{CONTRACT_MARK} {zlib.crc32(foreign_key.encode()):08x}"


def _marking(run: Run, name: Name, comment: str) -> str:
    return f"comment on constraint {name} on {run.target} is {literal(comment)}"


def _columns(foreign_key: str) -> set[str]:
    constraints = parser.find(parser.parse(f"alter table t add {foreign_key}"), "Constraint")
    return {name["String"]["sval"] for each in constraints for name in each.get("fk_attrs", ())}
