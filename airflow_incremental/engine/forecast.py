"""What a prepared run would do to its target, in words."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from airflow_incremental.engine import (
    batches,
    build,
    indexes,
    outdated_views,
    preview,
    query,
    schema_change,
    source_index,
    spans,
)
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.plan import Plan
from airflow_incremental.engine.prepare import Prepared
from airflow_incremental.engine.result import Mode, SchemaChange
from airflow_incremental.model.windows import Window
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import commas
from airflow_incremental.postgres.tables import swap, views


@dataclass
class Forecast:
    """
    :param reads: which of the query's rows.
    :param rebuild: how the table or view would be replaced.
    :param in_the_way: the objects that decide that, or that would be dropped and made again.
    :param also: further steps, whose outcome depends on the rows.
    :param failure: why the run would fail, as far as can be told without loading.
    """

    target: str
    mode: Mode
    reason: str
    strategy: str | None = None
    checkpoint: str | None = None
    reads: str | None = None
    rebuild: str | None = None
    schema_changes: list[SchemaChange] = field(default_factory=list)
    in_the_way: list[str] = field(default_factory=list)
    new_indexes: list[str] = field(default_factory=list)
    also: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def foresee_view(run: Run, plan: Plan, found: Forecast) -> None:
    columns, old = query.describe(run, run.model.render(incremental=False), plan).columns, plan.existing
    if old is None:
        return
    gone = outdated_views.find(run, plan, columns)
    before, after = ([(name, column.type_sql) for name, column in each.items()] for each in (old.columns, columns))
    # Postgres replaces a view in place if columns are at most added at its end.
    if old.is_view and after[: len(before)] == before:
        found.rebuild = "the view is replaced in place"
    else:
        _foresee_dropping(run, old, gone, found)


def foresee_table(run: Run, prepared: Prepared, windows: list[Window], found: Forecast) -> None:
    plan, described, old = prepared.plan, prepared.query, prepared.plan.existing
    found.mode, found.reason, found.schema_changes = plan.mode, plan.reason, prepared.changes
    _foresee_reading(run, prepared, windows, found)
    found.also = _further_steps(run, prepared)
    columns, is_new = set(described.columns), True
    gone = outdated_views.find(run, plan, described.columns)
    if table := plan.kept_table:
        # With those views gone, nothing reads the columns that are dropped.
        free = [change for change in prepared.changes if gone and change.action == "drop"]
        rest = replace(prepared, changes=[change for change in prepared.changes if change not in free])
        settled, moved = preview.foresee_changes(run, rest, table)
        found.schema_changes = [*settled, *free]
        if prepared.window:
            spans.check_stored(prepared.window, table)
        found.in_the_way, is_new = _in_the_way(moved, gone), False
        columns |= table.columns.keys()
    elif old and old.is_view:
        _foresee_dropping(run, old, gone, found)
    elif old and (obstacle := _obstacle_to_swap(run, prepared, old, gone)):
        found.rebuild, is_new = "the table is refilled in place", False
        found.in_the_way = [f"{obstacle}, which a swap would not keep", *_in_the_way([], gone)]
        dropped = [replace(change, action="drop") for change in prepared.changes if change.kind == "removed"]
        schema_change.refuse_early(run, old, described, [] if gone else dropped)
    elif old:
        found.rebuild = "a new table is built aside and swapped in"
        # Only a table that gains partitions is swapped with views on it.
        found.in_the_way = _in_the_way(views.dependents(run.session, old), gone)
    outdated = indexes.outdated(run, described, old) if old else []
    present = [index for index in old.indexes if index not in outdated] if old else []
    for index in indexes.missing(run, described, columns, present, is_new=is_new):
        parts = commas(getattr(part, "label", part) for part in index.parts)
        if old and not (old.owned or index.declared):
            found.warnings.append(f"This role does not own the table, so it cannot add the index on ({parts}).")
        else:
            found.new_indexes.append(f"{'unique ' * index.unique}{index.method} ({parts})")


def _foresee_reading(run: Run, prepared: Prepared, windows: list[Window], found: Forecast) -> None:
    start, described = prepared.start, prepared.query
    if run.options.keeps_rows:
        found.strategy = f"{run.options.strategy}, {described.key_in_words}"
    found.reads = "every row of the query"
    if window := prepared.window:
        lowest, before = (windows[0].start, windows[-1].end) if windows else (window.lowest, window.before)
        found.reads = f"{window.column.name.label} from {lowest} up to {before}"
        if windows:
            found.reads += f", in {batches.counted(windows, run.options)}"
    elif described.checkpoint and start.point and start.span:
        found.checkpoint = start.point.text
        found.reads = f"{described.checkpoint.label} >= {start.span.lowest}, and NULLs"
    elif described.checkpoint:
        found.reads += f", because {start.note}"
    found.warnings += source_index.warnings(run, prepared)


def _further_steps(run: Run, prepared: Prepared) -> list[str]:
    options, described, steps = run.options, prepared.query, []
    if described.flag:
        steps.append(f"rows that have {described.flag.name.label} set count as deleted")
    if options.on_hard_delete != "ignore" and prepared.plan.is_incremental:
        steps.append(f"all keys are compared with the source's, for hard_deletes={options.on_hard_delete!r}")
    if described.partitioned_by and options.partition_by:
        interval = options.partition_by.interval
        steps.append(f"a partition is added for each {interval} of {described.partitioned_by.label} that has none")
    if options.checks:
        steps.append(f"the rows must pass {len(options.checks)} check{'s' * (len(options.checks) > 1)}")
    return steps


def _obstacle_to_swap(run: Run, prepared: Prepared, old: Table, gone: list[views.View]) -> str | None:
    if gone and all(view in gone for view in views.dependents(run.session, old)):
        return swap.obstacle(run.session, old, moves_views=True)
    return build.obstacle_to_swap(run, prepared.query, old)


def _foresee_dropping(run: Run, old: Table, gone: list[views.View], found: Forecast) -> None:
    found.rebuild = f"the {'view' if old.is_view else 'table'} is dropped, and its replacement takes its name"
    dependents = views.dependents(run.session, old)
    found.in_the_way = _in_the_way(dependents, gone)
    if old.is_view:
        views.check_bare(run.session, old)
    views.check_movable(dependents)


def _in_the_way(moved: list[views.View], gone: list[views.View]) -> list[str]:
    return [
        *(
            f"{each.keyword} {each.relation.label}, which is dropped and made again"
            for each in moved
            if each not in gone
        ),
        *(f"view {each.relation.label}, which is dropped until its own model runs" for each in gone),
    ]
