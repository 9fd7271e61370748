"""Counting the verdicts. Sample keys go to the log, and nowhere else."""

from __future__ import annotations

from dataclasses import replace

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.verification import Verification
from airflow_incremental.engine.verify.judging import IS_COUNTED, IS_FAULT, IS_GONE, Verdicts, peer_columns
from airflow_incremental.engine.verify.pending import NextRun
from airflow_incremental.engine.verify.rules import Rules
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.names import Name, commas

_FAULTS = ("missing", "extra", "different")
_SAMPLES, _SHOWN_COLUMNS, _SHOWN_CHARACTERS = 5, 3, 100
_HAS_LOST = (
    "The table has fewer rows than its runs left in it, so every row that it lacks counts as missing, "
    "though some may just be late or new."
)
_BY_SIGNS = "Each run reads the whole query, so a row that differs counts as pending unless it was edited in the table."


def summed_up(
    run: Run, found: Verification, verdicts: Verdicts, rules: Rules, names: list[Name], next_run: NextRun
) -> Verification:
    conditions = [*(f"{IS_FAULT} and kind = '{kind}'" for kind in _FAULTS), "is_pending", "kind = 'kept'"]
    conditions += [f"{IS_FAULT} and is_held", "kind = 'kept' and is_edited"]
    missing, extra, different, pending, kept, held, planted = run.session.row(f"""
        select {commas(f"count(*) filter (where {each})" for each in conditions)}
        from {verdicts.rows} where {IS_COUNTED}""")
    found = replace(found, missing=missing, extra=extra, different=different, pending=pending, kept=kept)
    too_many = _too_many_gone(run, verdicts)
    if too_many:
        found = replace(found, extra=extra + too_many, pending=pending - too_many)
    doubt = next_run.doubt
    notes = {
        f"No difference is left to the next run as pending, because {doubt}.": doubt and found.faults,
        _BY_SIGNS: next_run.reads_all and found.pending,
        _HAS_LOST: verdicts.has_lost,
        rules.why_held: held,
        "Some of the rows that count as kept were written after the last run, by something else.": planted,
        "More rows are gone from the source than the max_fraction of hard_deletes lets a run remove.": too_many,
    }
    for kind, count in zip(_FAULTS, (missing, extra, different), strict=True):
        if count:
            run.log.say(f"{kind.capitalize()}, for example: {_samples(run, verdicts, rules, names, kind)}")
    columns = _differing_columns(run, verdicts, names) if different else {}
    said = [run.log.redact(note) for note, applies in notes.items() if applies]
    return replace(found, columns=columns, rows=verdicts.live, notes=[*said, *found.notes])


def gone_beyond_limit(run: Run, verdicts: Verdicts) -> bool:
    """Whether the source has lost more keys than ``hard_deletes`` would remove."""
    option = run.options.hard_deletes
    if option is None or option.action == "ignore":
        return False
    gone: int = run.session.value(f"select count(*) from {verdicts.rows} where {IS_GONE}")
    return gone > option.max_fraction * verdicts.live


def _too_many_gone(run: Run, verdicts: Verdicts) -> int:
    """How many rows are not pending after all, since the next run will refuse to remove them."""
    if not gone_beyond_limit(run, verdicts):
        return 0
    return int(run.session.value(f"select count(*) from {verdicts.rows} where {IS_GONE} and is_pending"))


def _differing_columns(run: Run, verdicts: Verdicts, names: list[Name]) -> dict[str, int]:
    pairs = f"select peers, place, cells from {verdicts.rows} where {IS_FAULT} and kind = 'different'"
    differs = (f"ours.cells[{n}] is distinct from theirs.cells[{n}]" for n in range(1, len(names) + 1))
    # The planner cannot tell how many rows meet these conditions.
    with planner.without(run.session, planner.JOIN_IN_BULK):
        found = run.session.row(f"""
            select {commas(f"count(*) filter (where {each})" for each in differs)}
            from ({pairs} and stored) ours join ({pairs} and not stored) theirs using (peers, place)""")
    return {name.text: count for name, count in zip(names, found, strict=True) if count}


def _samples(run: Run, verdicts: Verdicts, rules: Rules, names: list[Name], kind: str) -> str:
    # With no key, the first columns are the likeliest to tell which row is meant.
    shown = rules.peers if run.options.unique_key else list(dict.fromkeys([*rules.peers, *names[:_SHOWN_COLUMNS]]))
    values = commas(f"left(cells[{names.index(name) + 1}], {_SHOWN_CHARACTERS})" for name in shown)
    rows = run.session.rows(f"""
        select {values} from {verdicts.rows} where {IS_FAULT} and {IS_COUNTED} and kind = '{kind}'
        order by {commas([*peer_columns(rules), "cells"])} limit {_SAMPLES}""")
    return "; ".join(
        commas(f"{name.label}={'NULL' if value is None else value}" for name, value in zip(shown, row, strict=True))
        for row in rows
    )
