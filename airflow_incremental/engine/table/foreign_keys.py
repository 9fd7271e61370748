"""
The foreign keys by which other models refer to the target.

dbt drops them with the old table, and each model's next run makes its own again. So there they never stop a rebuild.
Here they are set aside only if they do, and come back before the commit.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from airflow_incremental.engine.context import Run
from airflow_incremental.postgres import catalog, locks
from airflow_incremental.postgres.names import Name, Relation, literal

# What the comment on a contract's constraint starts with.
CONTRACT_MARK = "contract v1"


class ForeignKey(NamedTuple):
    table: Relation
    oid: int
    name: Name
    definition: str
    comment: str | None

    @property
    def label(self) -> str:
        return f"{self.name.label} of {self.table.label}"

    @property
    def is_contract_s(self) -> bool:
        return (self.comment or "").startswith(CONTRACT_MARK)


def of_models(run: Run) -> list[ForeignKey]:
    """Those that a contract made, or that are on a table whose model may have made them. Others are left alone."""
    rows = run.session.rows(f"""
        select nspname, relname, c.oid, conname, pg_get_constraintdef(k.oid), obj_description(k.oid, 'pg_constraint')
        from pg_constraint k join pg_class c on c.oid = conrelid join pg_namespace n on n.oid = relnamespace
        where confrelid = to_regclass({literal(str(run.target))}) and conparentid = 0
            and pg_has_role(relowner, 'usage')
        order by 1, 2, 4""")
    found = [ForeignKey(Relation(Name(s), Name(t)), oid, Name(name), *rest) for s, t, oid, name, *rest in rows]
    adds_constraints = run.model.definition.namespace.adds_constraints
    return [key for key in found if key.is_contract_s or adds_constraints(key.table)]


@contextmanager
def set_aside(run: Run, keys: list[ForeignKey], *, for_good: Collection[ForeignKey] = ()) -> Iterator[None]:
    """Do without the keys within the block. Those that are gone ``for_good`` are not put back."""
    if keys:
        drops = ";".join(f"alter table {key.table} drop constraint {key.name}" for key in keys)
        table = catalog.existing(run.session, run.target)
        locks.run_exclusively(run.session, drops, table, run.options.lock_wait, [key.oid for key in keys])
    yield
    for key in keys:
        if key in for_good or _put_back(run, key, key.definition):
            continue
        if _put_back(run, key, f"{key.definition} not valid"):
            run.log.say(f"The foreign key {key.label} is NOT VALID until that table is rebuilt: it refers to lost rows")
        else:
            run.log.warn(f"The foreign key {key.label} no longer fits, and is dropped until that table is rebuilt")


def _put_back(run: Run, key: ForeignKey, definition: str) -> bool:
    with run.session.attempt(lambda error: not error.retryable):
        run.session.execute(f"""
            alter table {key.table} add constraint {key.name} {definition};
            comment on constraint {key.name} on {key.table} is {literal(key.comment)}""")
        return True
    return False
