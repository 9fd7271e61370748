"""Options that are fine one by one but cannot be honoured together."""

from __future__ import annotations

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options import Options

_MERGE_ONLY = ("merge_update_columns", "merge_exclude_columns")
_KEYED_ONLY = ("unique_key", "incremental_predicates")
_INCREMENTAL_ONLY = ("incremental_strategy", "checkpoint_column", "lookback", "incremental_predicates", *_MERGE_ONLY)
_TABLES_ONLY = ("unique_key", "batch_timestamp_column", "indexes", "unlogged")


def check(options: Options) -> None:
    if options.materialized == "incremental":
        _check_incremental(options)
        return
    kind = f"materialized={options.materialized!r}"
    _refuse(options, _INCREMENTAL_ONLY, kind, "use materialized='incremental'")
    if options.materialized == "view":
        _refuse(options, _TABLES_ONLY, kind, "use materialized='table'")
    if options.on_schema_change == "fail":
        _refuse(options, ("on_schema_change",), kind, "put a SchemaDiffOperator with fail_on before the model")
    if options.materialized == "table" and not options.allow_full_refresh:
        raise IncrementalError(
            f"the table is protected from rebuilds, but {kind} rebuilds it on every run.",
            "Remove allow_full_refresh=False (full_refresh=false in config), or use materialized='incremental'.",
        )


def _check_incremental(options: Options) -> None:
    strategy = f"incremental_strategy={options.strategy!r}"
    if options.strategy == "append":
        _refuse(options, (*_KEYED_ONLY, *_MERGE_ONLY), strategy, "use 'merge' with a unique_key")
    elif not options.unique_key:
        raise IncrementalError(f"{strategy} needs a unique_key.", "Set unique_key, or use 'append'.")
    if options.strategy == "delete+insert":
        _refuse(options, _MERGE_ONLY, strategy, "use 'merge'")
    if options.merge_update_columns is not None:
        _refuse(options, ("merge_exclude_columns",), "merge_update_columns", "remove merge_update_columns")
    if options.lookback is not None and not options.checkpoint_column:
        raise IncrementalError("lookback needs a checkpoint_column.", "Set checkpoint_column, or remove lookback.")


def _refuse(options: Options, names: tuple[str, ...], other: str, alternative: str) -> None:
    for name in names:
        if getattr(options, name) != Options.model_fields[name].default and getattr(options, name) is not False:
            raise IncrementalError(f"{name} cannot be used with {other}.", f"Remove {name}, or {alternative}.")
