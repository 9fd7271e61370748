"""Refusing a run that would append every row only by default, where it takes a run to tell."""

from __future__ import annotations

from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.model import blind_append


def check(scope: Scope) -> None:
    is_default = scope.has_rows and blind_append.is_default(scope.run.options)
    if is_default and not (_replaces_rows(scope) or _filters_itself(scope)):
        raise blind_append.refusal()


def _replaces_rows(scope: Scope) -> bool:
    """Whether it was asked to rebuild or backfill, and is not about to add to the table instead."""
    options, is_backfill = scope.run.options, scope.run.model.definition.backfill is not None
    is_asked = (options.full_refresh and options.allow_full_refresh) or (is_backfill and options.event_time)
    return bool(is_asked) and scope.decision.mode != "incremental"


def _filters_itself(scope: Scope) -> bool:
    model, rendered = scope.run.model, scope.query.rendered
    if "is_incremental" in model.names or model.asks_about_this or scope.run.is_read_by(rendered):
        return True
    # The names in an included file are not known.
    return model.template.borrows and model.render(incremental=not scope.decision.is_incremental).sql != rendered.sql
