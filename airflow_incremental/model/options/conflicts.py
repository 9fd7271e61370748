"""Options that are fine one by one but cannot be honoured together."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options import Options

_MERGE_ONLY = ("merge_update_columns", "merge_exclude_columns")
_KEYED_ONLY = ("unique_key", "incremental_predicates")
_MICROBATCH_ONLY = ("batch_size", "begin", "concurrent_batches")
_INCREMENTAL_ONLY = (
    *("incremental_strategy", "checkpoint_column", "lookback", "incremental_predicates", "deleted_column"),
    *_MERGE_ONLY,
    *_MICROBATCH_ONLY,
)
_SNAPSHOT_ONLY = ("strategy", "updated_at", "check_cols", "dbt_valid_to_current", "snapshot_meta_column_names")
_TABLES_ONLY = ("unique_key", "batch_timestamp_column", "indexes", "unlogged", "partition_by", "source_conn_id")
_FIELDS = {field.alias or name: name for name, field in Options.model_fields.items()}


def check(options: Options) -> None:
    kind = f"materialized={options.materialized!r}"
    if options.materialized != "snapshot":
        _refuse(options, _SNAPSHOT_ONLY, kind, "use materialized='snapshot'")
    if options.partition_by:
        _refuse(options, ("unlogged",), "partition_by", "remove partition_by")
    if options.materialized == "incremental":
        _check_incremental(options)
        return
    _refuse(options, _INCREMENTAL_ONLY, kind, "use materialized='incremental'")
    if options.materialized == "snapshot":
        _check_snapshot(options)
        return
    _check_hard_deletes(options, kind)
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
    if options.merge_update_columns is not None:
        _refuse(options, ("merge_exclude_columns",), "merge_update_columns", "remove merge_update_columns")
    if options.deleted_column:
        _require(options, ("unique_key",), "deleted_column")
    if options.strategy == "microbatch":
        _check_microbatch(options, strategy)
        return
    _refuse(options, _MICROBATCH_ONLY, strategy, "use 'microbatch'")
    if options.strategy == "append":
        _refuse(options, (*_KEYED_ONLY, *_MERGE_ONLY), strategy, "use 'merge' with a unique_key")
    elif not options.unique_key:
        raise IncrementalError(f"{strategy} needs a unique_key.", "Set unique_key, or use 'append'.")
    if options.strategy == "delete+insert":
        _refuse(options, _MERGE_ONLY, strategy, "use 'merge'")
    if options.lookback is not None and not options.checkpoint_column:
        raise IncrementalError("lookback needs a checkpoint_column.", "Set checkpoint_column, or remove lookback.")
    _check_hard_deletes(options, "materialized='incremental'", "delete", "mark")


def _check_microbatch(options: Options, strategy: str) -> None:
    _require(options, ("event_time", "batch_size", "begin"), strategy)
    _refuse(options, ("checkpoint_column", "incremental_predicates", "deleted_column"), strategy, "use 'merge'")
    if not options.unique_key:
        _refuse(options, _MERGE_ONLY, f"{strategy} and no key", "set unique_key")
    _check_hard_deletes(options, f"{strategy}, which replaces each window whole")
    lookback = options.lookback
    if lookback is not None and not (isinstance(lookback, Decimal) and lookback == int(lookback)):
        raise IncrementalError(
            f"with {strategy}, lookback counts batches and cannot be {lookback}.", "Use a whole number."
        )


def _check_snapshot(options: Options) -> None:
    _require(options, ("unique_key", "strategy"), "a snapshot")
    strategy = f"strategy={options.snapshot_strategy!r}"
    if options.snapshot_strategy == "timestamp":
        _require(options, ("updated_at",), strategy)
        _refuse(options, ("check_cols",), strategy, "use strategy='check'")
    else:
        _require(options, ("check_cols",), strategy)
    if options.on_schema_change in ("sync_all_columns", "full_refresh"):
        raise IncrementalError(
            f"on_schema_change={options.on_schema_change!r} would throw away a snapshot's history.",
            "Use 'append_new_columns', 'ignore' or 'fail'.",
        )
    _check_hard_deletes(options, "a snapshot", "invalidate", "new_record")


def _check_hard_deletes(options: Options, other: str, *actions: str) -> None:
    if options.on_hard_delete == "ignore":
        return
    if options.on_hard_delete not in actions:
        raise IncrementalError(
            f"hard_deletes={options.on_hard_delete!r} cannot be used with {other}.",
            f"Use {' or '.join(map(repr, actions))}." if actions else "Remove hard_deletes.",
        )
    _require(options, ("unique_key",), "hard_deletes")


def _require(options: Options, names: tuple[str, ...], needer: str) -> None:
    if lacking := [name for name in names if not _value(options, name)]:
        raise IncrementalError(f"{needer} needs {' and '.join(lacking)}.", f"Set {' and '.join(lacking)}.")


def _refuse(options: Options, names: tuple[str, ...], other: str, alternative: str) -> None:
    for name in names:
        value = _value(options, name)
        if value != Options.model_fields[_FIELDS[name]].default and value is not False:
            raise IncrementalError(f"{name} cannot be used with {other}.", f"Remove {name}, or {alternative}.")


def _value(options: Options, name: str) -> Any:
    return getattr(options, _FIELDS[name])
