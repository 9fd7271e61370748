"""Which options go with which materialization and strategy."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import NamedTuple

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options import Options

Names = tuple[str, ...]


class Conflict(NamedTuple):
    """A value that a kind of model cannot take. The ``cause`` may mention ``{kind}`` and ``{options}``."""

    applies: Callable[[Options], bool]
    cause: str
    remedy: str


class Rule(NamedTuple):
    """
    What one materialization or strategy asks of the other options.

    :param refuses: groups of options, each with what to do if they are wanted.
    :param hard_deletes: the actions that a materialization allows.
    :param dbt_ignores: dropped in a dbt project, where a folder's config hands them to models with no use for them.
    """

    needs: Names = ()
    refuses: Mapping[Names, str] = {}
    conflicts: tuple[Conflict, ...] = ()
    hard_deletes: Names = ()
    dbt_ignores: Names = ()


_NO_KEY = Conflict(
    lambda o: not o.unique_key, "{kind} needs a unique_key.", "Set unique_key, or use incremental_strategy='append'."
)
_LOOKBACK_ALONE = Conflict(
    lambda o: o.lookback is not None and not o.checkpoint_column,
    "lookback needs a checkpoint_column.",
    "Set checkpoint_column, or remove lookback.",
)
_LOOKBACK_NOT_WHOLE = Conflict(
    lambda o: o.lookback is not None and not (isinstance(o.lookback, Decimal) and o.lookback == int(o.lookback)),
    "with {kind}, lookback counts batches and cannot be {options.lookback}.",
    "Use a whole number.",
)
_DELETES_IN_WINDOW = Conflict(
    lambda o: o.on_hard_delete != "ignore",
    "hard_deletes={options.on_hard_delete!r} cannot be used with {kind}, which replaces each window whole.",
    "Remove hard_deletes.",
)
_SCHEMA_FAILS = Conflict(
    lambda o: o.on_schema_change == "fail",
    "on_schema_change cannot be used with {kind}.",
    "Remove on_schema_change, or put a SchemaDiffOperator with fail_on before the model.",
)
_PROTECTED = Conflict(
    lambda o: not o.allow_full_refresh,
    "the table is protected from rebuilds, but {kind} rebuilds it on every run.",
    "Remove allow_full_refresh=False (full_refresh=false in config), or use materialized='incremental'.",
)
_KEEPS_COLUMNS = Conflict(
    lambda o: o.on_schema_change in ("fail", "append_new_columns"),
    "on_schema_change={options.on_schema_change!r} cannot be used with {kind}, whose columns follow the query's.",
    "Remove on_schema_change, or put a SchemaDiffOperator with fail_on before the model.",
)
_LOSES_HISTORY = Conflict(
    lambda o: o.on_schema_change in ("sync_all_columns", "full_refresh"),
    "on_schema_change={options.on_schema_change!r} would throw away a snapshot's history.",
    "Use 'append_new_columns', 'ignore' or 'fail'.",
)

_KEYED = ("unique_key", "incremental_predicates")
_MERGE = ("merge_update_columns", "merge_exclude_columns")
_BATCH = ("batch_size", "begin", "concurrent_batches")
_SNAPSHOT = ("strategy", "updated_at", "check_cols", "dbt_valid_to_current", "snapshot_meta_column_names")
_TABLE = ("unique_key", "batch_timestamp_column", "unlogged", "partition_by", "source_conn_id")
_FILTERING = ("checkpoint_column", "lookback", "incremental_predicates", "deleted_column")
_INCREMENTAL = ("incremental_strategy", *_FILTERING)
_DBT_INCREMENTAL = ("incremental_strategy", "incremental_predicates", "on_schema_change", "lookback", "event_time")
_DBT_STATEFUL = (*_DBT_INCREMENTAL, *_MERGE, *_BATCH, *_SNAPSHOT, "unique_key", "allow_full_refresh", "hard_deletes")
_NO_SNAPSHOT: dict[Names, str] = {_SNAPSHOT: "use materialized='snapshot'"}
_NO_INCREMENTAL: dict[Names, str] = {(*_INCREMENTAL, *_MERGE, *_BATCH): "use materialized='incremental'"}

# A model obeys the row of its materialization, and that of its strategy if it has one.
RULES = {
    # materialized
    "view": Rule(
        refuses={**_NO_SNAPSHOT, **_NO_INCREMENTAL, (*_TABLE, "indexes", "freshness"): "use materialized='table'"},
        conflicts=(_SCHEMA_FAILS,),
        dbt_ignores=(*_DBT_STATEFUL, "indexes", "unlogged", "freshness"),
    ),
    "materialized_view": Rule(
        refuses={**_NO_SNAPSHOT, **_NO_INCREMENTAL, (*_TABLE, "freshness"): "use materialized='table'"},
        conflicts=(_SCHEMA_FAILS,),
        dbt_ignores=(*_DBT_STATEFUL, "unlogged", "freshness"),
    ),
    "table": Rule(
        refuses={**_NO_SNAPSHOT, **_NO_INCREMENTAL}, conflicts=(_SCHEMA_FAILS, _PROTECTED), dbt_ignores=_DBT_STATEFUL
    ),
    # A project hands a seed only the options that it has a use for.
    "seed": Rule(),
    "incremental": Rule(refuses=_NO_SNAPSHOT, hard_deletes=("delete", "mark"), dbt_ignores=_SNAPSHOT),
    "snapshot": Rule(
        needs=("unique_key", "strategy"),
        refuses=_NO_INCREMENTAL,
        conflicts=(_LOSES_HISTORY,),
        hard_deletes=("invalidate", "new_record"),
        dbt_ignores=(*_DBT_INCREMENTAL, *_MERGE, *_BATCH),
    ),
    # incremental_strategy
    "append": Rule(
        refuses={_BATCH: "use 'microbatch'", (*_KEYED, *_MERGE): "use 'merge' with a unique_key"},
        conflicts=(_LOOKBACK_ALONE,),
        dbt_ignores=(*_BATCH, *_KEYED, *_MERGE),
    ),
    "merge": Rule(refuses={_BATCH: "use 'microbatch'"}, conflicts=(_NO_KEY, _LOOKBACK_ALONE), dbt_ignores=_BATCH),
    "delete+insert": Rule(
        refuses={_BATCH: "use 'microbatch'", _MERGE: "use 'merge'"},
        conflicts=(_NO_KEY, _LOOKBACK_ALONE),
        dbt_ignores=(*_BATCH, *_MERGE),
    ),
    "microbatch": Rule(
        needs=("event_time", "batch_size", "begin"),
        refuses={("checkpoint_column", "incremental_predicates", "deleted_column"): "use 'merge'"},
        conflicts=(_DELETES_IN_WINDOW, _LOOKBACK_NOT_WHOLE),
    ),
    "auto": Rule(
        refuses={
            _BATCH: "use 'microbatch'",
            (*_FILTERING, *_MERGE, "hard_deletes"): "use 'merge'",
        },
        conflicts=(_KEEPS_COLUMNS,),
        dbt_ignores=(*_BATCH, *_MERGE, "incremental_predicates", "on_schema_change", "lookback", "event_time"),
    ),
    # a snapshot's strategy
    "timestamp": Rule(
        needs=("updated_at",), refuses={("check_cols",): "use strategy='check'"}, dbt_ignores=("check_cols",)
    ),
    "check": Rule(needs=("check_cols",)),
}
_FIELDS = {field.alias or name: name for name, field in Options.model_fields.items()}


def check(options: Options) -> None:
    """Refuse options that are fine one by one but cannot be honoured together."""
    rule, kind = RULES[options.materialized], f"materialized={options.materialized!r}"
    noun = "a snapshot" if options.materialized == "snapshot" else kind
    _apply(rule, options, kind, noun)
    if options.materialized != "materialized_view":
        _refuse(options, ("on_configuration_change",), kind, "use materialized='materialized_view'")
    if options.partition_by:
        _refuse(options, ("unlogged",), "partition_by", "remove partition_by")
    if options.merge_update_columns is not None:
        _refuse(options, ("merge_exclude_columns",), "merge_update_columns", "remove merge_update_columns")
    if options.sql_header or options.has_contract:
        name = "sql_header" if options.sql_header else "contract"
        _refuse(options, ("source_conn_id",), name, f"remove {name}")
    if options.has_contract and options.materialized == "snapshot":
        raise IncrementalError(
            "a contract cannot be enforced on a snapshot.", "Put it on a model that the snapshot reads."
        )
    if options.deleted_column:
        _require(options, ("unique_key",), "deleted_column")
    if options.freshness and not (options.checkpoint_column or options.event_time):
        raise IncrementalError(
            "freshness needs a column that dates the rows.", "Set event_time to one that is a date or a timestamp."
        )
    if options.keeps_rows:
        name = options.snapshot_strategy or options.strategy
        strategy = f"{'strategy' if options.snapshot_strategy else 'incremental_strategy'}={name!r}"
        _apply(RULES[name], options, strategy, strategy)
        if not options.unique_key:
            _refuse(options, _MERGE, f"{strategy} and no key", "set unique_key")
    if options.on_hard_delete in rule.hard_deletes:
        _require(options, ("unique_key",), "hard_deletes")
    elif options.on_hard_delete != "ignore":
        remedy = f"Use {' or '.join(map(repr, rule.hard_deletes))}." if rule.hard_deletes else "Remove hard_deletes."
        raise IncrementalError(f"hard_deletes={options.on_hard_delete!r} cannot be used with {noun}.", remedy)


def _apply(rule: Rule, options: Options, kind: str, noun: str) -> None:
    for names, alternative in rule.refuses.items():
        _refuse(options, names, kind, alternative)
    _require(options, rule.needs, noun)
    for conflict in rule.conflicts:
        if conflict.applies(options):
            raise IncrementalError(conflict.cause.format(kind=kind, options=options), conflict.remedy)


def _require(options: Options, names: Names, needer: str) -> None:
    if lacking := [name for name in names if not getattr(options, _FIELDS[name])]:
        wanted = f"the option{'s' * (len(lacking) > 1)} {' and '.join(lacking)}"
        raise IncrementalError(f"{needer} needs {wanted}.", f"Set {' and '.join(lacking)}.")


def _refuse(options: Options, names: Names, other: str, alternative: str) -> None:
    for name in names:
        value = getattr(options, _FIELDS[name])
        if value != Options.model_fields[_FIELDS[name]].default and value is not False:
            raise IncrementalError(
                f"the option {name} cannot be used with {other}.", f"Remove {name}, or {alternative}."
            )
