"""Appending every row on each run, which a model has to ask for: as a default it would double the table in silence."""

from __future__ import annotations

from collections.abc import Iterable

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.options import Options


def is_default(options: Options) -> bool:
    """Whether no option says what becomes of the rows that are stored."""
    stated = (options.incremental_strategy, options.unique_key, options.checkpoint_column)
    return not ("materialized" in options.model_fields_set or any(stated))


def refuse_if_sure(options: Options, templates: Iterable[Template]) -> None:
    """Refuse such a model ahead of any run, unless its query may leave out stored rows, or a run may replace them."""
    may_replace = options.full_refresh or options.event_time
    may_filter = (each.borrows or each.names & {"is_incremental", "this"} for each in templates)
    if not (may_replace or any(may_filter)):
        raise refusal()


def refusal() -> IncrementalError:
    return IncrementalError(
        "no option says how to update the table, so each run would append all of the query's rows again.",
        "Set incremental_strategy='auto' to keep it equal to the query, unique_key to merge, checkpoint_column to add "
        "only new rows, or materialized='table' or 'view'. If you mean to append, set incremental_strategy='append'.",
    )
