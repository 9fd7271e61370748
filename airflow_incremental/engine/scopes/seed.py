"""A seed: all the rows of its file, or none if the table has them."""

from __future__ import annotations

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.result import Counts, DryRun
from airflow_incremental.engine.scopes.base import NoRows, Scope
from airflow_incremental.engine.table import seed_state


class SeedRows(Scope):
    def describe(self, found: DryRun) -> None:
        assert self.run.model.seed
        super().describe(found)
        found.reads = f"every row of {self.run.model.seed.label}"
        found.warnings += self.run.log.result.warnings

    def note(self, changes: ChangeSet | None, counts: Counts) -> str | None:
        return seed_state.note(self.run, is_loaded=True)


class UnchangedSeed(NoRows):
    def note(self, changes: ChangeSet | None, counts: Counts) -> str | None:
        return seed_state.note(self.run, is_loaded=False)
