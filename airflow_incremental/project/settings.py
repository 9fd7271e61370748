"""dbt's layers of config, and the options that they come to here."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import get_close_matches
from functools import cache
from typing import Any

from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model.options import OPTION_NAMES, combine, is_inert
from airflow_incremental.model.options.conflicts import RULES
from airflow_incremental.model.options.values import listed, lowered, read_flag
from airflow_incremental.project.node import Node
from airflow_incremental.project.reading import obstacles

HOOKS = ("pre_hook", "post_hook")
# These shape the graph or name the table, so they are settled when the project is parsed.
PLACING_KEYS = ("enabled", "alias", "schema", "database", "target_schema", "target_database", "quoting")
TEST_KEYS = ("severity", "where", "limit", "warn_if", "error_if", "fail_calc", "store_failures", "store_failures_as")

_MATERIALIZATIONS = ("view", "materialized_view", "table", "incremental", "snapshot", "ephemeral")
SEED_KEYS = ("column_types", "delimiter", "quote_columns")
# The others are for queries, and reach a seed only by being meant for all models.
SEED_OPTIONS = (*HOOKS, "grants", "indexes", "unlogged", "checks", "full_refresh", "lock_wait", "take_over", "vars")
_WAYS_TO_STORE = ("table", "view", "ephemeral")
# What dbt-postgres reads past, beyond the keys that do nothing for any model here.
_IGNORED_KEYS = frozenset(
    """column_types static_analysis packages python_version submission_method
    delimiter quote_columns
    table_format table_type format catalog catalog_name external_volume base_location_root base_location_subpath
    target_lag refresh_mode initialize row_access_policy table_tag snowflake_initialization_warehouse partitioned_by
    bucketed_by bucket_count s3_data_dir s3_data_naming write_compression table_properties properties options engine
    order_by ttl distribution as_columnstore databricks_tags databricks_compute auto_liquid_cluster compression
    include_full_name_in_path grant_access_to enable_refresh refresh_interval_minutes max_staleness resource_tags
    labels_from_meta enable_list_inference intermediate_format reservation""".split()  # noqa: SIM905
)
# Auto fails on the identical rows that a table's key collapses. A strategy is an error.
_KEEP_A_TABLE = ("unique_key", "incremental_strategy")
# A table takes these and does nothing with them, where an incremental model would obey or refuse them.
_IDLE_ON_A_TABLE = ("on_schema_change", "event_time")
_COLUMN = r'\w+|"[^"]+"'
_COLUMN_LIST = re.compile(rf"\s*(?:(?:{_COLUMN})\s*,\s*)+(?:{_COLUMN})\s*")


class Default(str):
    """A value of the config that no layer has set."""


def merged(layers: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Merge layers of config. Later ones win, except that tags and hooks add up, and meta and grants merge by key."""
    config: dict[str, Any] = {}
    for layer in layers:
        for written, value in layer.items():
            key = str(written).replace("-hook", "_hook")
            if key in ("tags", *HOOKS):
                config[key] = [*config.get(key, ()), *_as_list(value)]
            elif not (isinstance(value, Mapping) and isinstance(config.get(key), Mapping | None)):
                config[key] = lowered(value) if key == "materialized" else value
            elif key == "grants":
                config[key] = grants = dict(config.get(key) or {})
                for privilege, roles in value.items():
                    name = str(privilege).lstrip("+")
                    grants[name] = [*(grants.get(name, ()) if name != privilege else ()), *_as_list(roles)]
            elif key in ("meta", "quoting", "contract", "column_types"):
                config[key] = {**(config.get(key) or {}), **value}
            else:
                config[key] = value
    return config


def refuse_unsupported(node: Node, config: Mapping[str, Any]) -> None:
    if node.is_test and lowered(config.get("severity")) not in (None, "error", "warn"):
        raise node.unsupported(f"severity={config['severity']!r}", "severity", "Use error or warn.")
    if (way := stored_as(node)) not in (None, *_WAYS_TO_STORE):
        remedy = did_you_mean(str(way), _WAYS_TO_STORE)
        raise node.unsupported(f"store_failures_as={way!r}", "store_failures_as", remedy)
    materialized = config.get("materialized")
    if not node.is_test and node.kind != "seed" and materialized not in (None, *_MATERIALIZATIONS):
        remedy = did_you_mean(str(materialized), _MATERIALIZATIONS)
        raise node.unsupported(f"materialized={materialized!r}", str(materialized), remedy)


def options_of(
    node: Node, config: Mapping[str, Any], arguments: Mapping[str, Any], is_read_by_macros: Callable[[str], bool]
) -> dict[str, Any]:
    """Turn a node's config into options. Unknown keys pass if a macro reads them, or if they are another tool's."""
    kept = {}
    for key, value in config.items():
        if key in (*PLACING_KEYS, *TEST_KEYS) or key in _IGNORED_KEYS or is_inert(key, value):
            continue
        if isinstance(value, Default) or (key == "freshness" and _is_dbt_s_freshness(value)):
            continue
        if key in (*OPTION_NAMES, "predicates", "invalidate_hard_deletes"):
            kept[key] = value
        # dbt keeps any key for the tools that read its manifest.
        elif value is not None and (not node.package.file or _is_near_miss(key)) and not is_read_by_macros(key):
            remedy = f"{did_you_mean(key, (*OPTION_NAMES, *PLACING_KEYS))} A key of your own goes under meta."
            obstacles.report(IncrementalError(f"unknown option {key!r} at {node.place_of(key)}.", remedy), node.name)
    return combine(kept, {**arguments, "schema": None})


def is_enabled(config: Mapping[str, Any]) -> bool:
    return config.get("enabled") is None or read_flag("enabled", config["enabled"])


def stored_as(node: Node) -> str | None:
    """``table`` or ``view``, for a test whose failing rows are kept. ``store_failures_as`` wins, as in dbt."""
    if node.kind != "test":
        return None
    if way := lowered(node.config.get("store_failures_as")):
        return None if way == "ephemeral" else str(way)
    return "table" if read_flag("store_failures", node.config.get("store_failures") or False) else None


def as_dbt_reads(options: dict[str, Any]) -> dict[str, Any]:
    materialized = lowered(options.setdefault("materialized", "view"))
    variant = lowered(options.get("strategy")) if materialized == "snapshot" else None
    if not (isinstance(options.get("partition_by"), Mapping) and "column" in options["partition_by"]):
        options.pop("partition_by", None)
    if materialized != "materialized_view":
        options.pop("on_configuration_change", None)
    if materialized == "incremental":
        variant = lowered(options.get("incremental_strategy"))
        if variant in (None, "default", "merge", "delete+insert"):
            keyed = "merge" if variant == "merge" else "delete+insert"
            options["incremental_strategy"] = variant = keyed if options.get("unique_key") else "append"
        key = options.get("unique_key")
        # Under these, dbt pastes the text into a list of columns.
        if variant in ("delete+insert", "microbatch") and isinstance(key, str) and _COLUMN_LIST.fullmatch(key):
            options["unique_key"] = re.findall(_COLUMN, key)
        if variant != "microbatch" and not options.get("checkpoint_column"):
            options.pop("lookback", None)
    ignored = [key for kind in (str(materialized), str(variant)) if kind in RULES for key in RULES[kind].dbt_ignores]
    return {key: value for key, value in _without(options, ignored).items() if value not in ([], "")}


def table_as_auto(options: dict[str, Any]) -> dict[str, Any]:
    """Turn a ``table`` model's options into an auto model's, if that builds the same table."""
    if lowered(options.get("materialized")) != "table" or any(map(options.get, _KEEP_A_TABLE)):
        return options
    # An action is a mistake on a table, and is left in to be reported.
    idle = (*_IDLE_ON_A_TABLE, "hard_deletes") if _ignores_deletes(options.get("hard_deletes")) else _IDLE_ON_A_TABLE
    return {**_without(options, idle), "materialized": "incremental", "incremental_strategy": "auto"}


def auto_as_table(options: dict[str, Any]) -> dict[str, Any]:
    """Turn an auto model's options into those of a ``table`` model, which has the same rows."""
    if lowered(options.get("incremental_strategy")) != "auto":
        return options
    return {**_without(options, RULES["table"].dbt_ignores), "materialized": "table"}


@cache
def _is_near_miss(key: str) -> bool:
    word = _letters(key)
    # A key with a word more, such as lookback_days, is not a slip of the hand.
    options = [name for name in map(_letters, (*OPTION_NAMES, *PLACING_KEYS)) if abs(len(name) - len(word)) <= 2]
    return bool(get_close_matches(word, options, n=1, cutoff=0.8))


def _letters(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "")


def _without(options: Mapping[str, Any], idle: Collection[str]) -> dict[str, Any]:
    """Drop the options that have no use, though ``freshness`` gives ``event_time`` one."""
    needed = "event_time" if options.get("freshness") and "freshness" not in idle else None
    return {key: value for key, value in options.items() if key not in idle or key == needed}


def _is_dbt_s_freshness(value: Any) -> bool:
    """Whether it is written as dbt's, whose ``build_after`` and other keys each hold a count and a period."""
    return isinstance(value, Mapping) and all(isinstance(each, Mapping | None) for each in value.values())


def _ignores_deletes(hard_deletes: Any) -> bool:
    action = hard_deletes.get("action") if isinstance(hard_deletes, Mapping) else hard_deletes
    return bool(lowered(action) == "ignore")


def _as_list(value: Any) -> list[Any]:
    items = listed(value) or []
    return list(items) if isinstance(items, list | tuple) else [items]
