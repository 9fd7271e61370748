"""Plays the cases through both tools on a throwaway server, and judges what they did."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from harness.paths import ROOT
from harness.postgres import throwaway_postgres

from benchmarks.engine.differential import declarations, differences, microbatch, ordinary, snapshots
from benchmarks.engine.differential.case import ROLES, ROWS, Case, Difference
from benchmarks.engine.differential.play import Database, Observation, play
from benchmarks.engine.differential.tools import Dbt, Ours
from benchmarks.peers import dbt_runner

PAGE = ROOT / "docs" / "from-dbt.md"


def main(names: list[str]) -> int:
    cases = _select(names)
    dbt_runner.install()
    started = time.monotonic()
    with throwaway_postgres() as server, tempfile.TemporaryDirectory(prefix="incremental-differential-") as folder:
        with closing(Database(server.url)) as admin:
            print(f"{dbt_runner.versions()}, Postgres {admin.rows('show server_version')[0][0]}", flush=True)
            for statement in ("create database dbt", "create database ours", *(f"create role {r}" for r in ROLES)):
                admin.rows(statement)
        dbt_in = {
            side: Dbt(Path(folder, f"dbt-in-{side}"), server.database_url(side), [case.name for case in cases])
            for side in ("dbt", "ours")
        }
        dbt = play(dbt_in["dbt"], dbt_in["dbt"], cases)
        ours = play(Ours(Path(folder, "ours"), server.database_url("ours"), cases), dbt_in["ours"], cases)
    print()
    failed = sum(not _report(case, dbt[case.name], ours[case.name]) for case in cases)
    different = sum(isinstance(case, Difference) for case in cases)
    print(
        f"\n{len(cases) - different} ordinary models and {different} deliberate differences, "
        f"{sum(len(case.steps) for case in cases)} steps with each tool, {time.monotonic() - started:.0f} s"
    )
    print(f"{len(cases) - failed} passed, {failed} failed")
    return 1 if failed else 0


def _select(names: list[str]) -> list[Case]:
    cases = [*ordinary.CASES, *differences.CASES, *microbatch.CASES, *snapshots.CASES, *declarations.CASES]
    known = [case.name for case in cases]
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"There is no case {unknown[0]!r}. Choose from: {', '.join(known)}.")
    return [case for case in cases if case.name in names or not names]


def _report(case: Case, dbt: list[Observation], ours: list[Observation]) -> bool:
    if isinstance(case, Difference):
        verdict, surprises = "differs", list(_surprises_in_difference(case, dbt, ours))
        shown = [f"dbt:  {_describe(dbt[-1])}", f"ours: {_describe(ours[-1])}"]
    else:
        verdict, surprises, shown = "same", list(_surprises_in_ordinary(case, dbt, ours)), []
    print(f"{'SURPRISE' if surprises else verdict:9}{case.name}")
    for line in (*shown, *surprises):
        print(f"{'':11}{line}")
    return not surprises


def _surprises_in_ordinary(case: Case, dbt: list[Observation], ours: list[Observation]) -> Iterator[str]:
    for number, (step, by_dbt, by_us) in enumerate(zip(case.steps, dbt, ours, strict=True), start=1):
        dbt_error, our_error = step.fails or (None, None)
        yield from _unexpected_ending(f"step {number}, dbt", by_dbt, dbt_error)
        yield from _unexpected_ending(f"step {number}, ours", by_us, our_error)
        theirs, mine = _aspects(case, by_dbt), _aspects(case, by_us)
        for aspect in theirs | mine:
            if theirs.get(aspect) != mine.get(aspect):
                yield f"step {number}, {aspect}: dbt has {theirs.get(aspect)}, we have {mine.get(aspect)}"
    if not (dbt[-1].table.get("rows") and dbt[-1].probed):
        yield "the case ends with nothing to compare"


def _aspects(case: Case, observed: Observation) -> dict[str, object]:
    return observed.table if case.probe == ROWS else {**observed.table, "probe": observed.probed}


def _surprises_in_difference(case: Difference, dbt: list[Observation], ours: list[Observation]) -> Iterator[str]:
    for side, (tool, (*earlier, last), expected) in enumerate((("dbt", dbt, case.dbt), ("ours", ours, case.ours))):
        for number, (step, observed) in enumerate(zip(case.steps[:-1], earlier, strict=True), start=1):
            yield from _unexpected_ending(f"step {number}, {tool}", observed, step.fails and step.fails[side])
        yield from _unexpected_ending(f"last step, {tool}", last, expected.error)
        if last.probed != expected.rows:
            yield f"last step, {tool}: expected {expected.rows!r}, found {last.probed!r}"
    if f"`{case.name}`" not in PAGE.read_text():
        yield f"{PAGE.relative_to(ROOT)} has no row for this case"


def _unexpected_ending(where: str, observed: Observation, expected_error: str | None) -> Iterator[str]:
    if expected_error is None and observed.error is not None:
        yield f"{where}: failed with {observed.error!r}"
    elif expected_error is not None and expected_error not in (observed.error or ""):
        yield f"{where}: expected an error with {expected_error!r}, found {observed.error!r}"


def _describe(observed: Observation) -> str:
    left = "no table" if observed.probed is None else observed.probed or "nothing"
    if observed.error is None:
        return f"succeeds, leaving {left}"
    return f"fails, leaving {left}: {' '.join(observed.error.split())[:160]}"


if __name__ == "__main__":
    sys.exit(main(**json.loads(sys.argv[1])))
