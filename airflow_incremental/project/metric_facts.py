"""A metric in ``graph``, where dbt spells out what its YAML may shorten or leave out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_incremental.model.options.values import listed

_MEASURE = {"name": None, "filter": None, "alias": None, "join_to_timespine": False, "fill_nulls_with": None}
_METRIC = dict.fromkeys(("name", "filter", "alias", "offset_window", "offset_to_grain"))


def of_metric(written: Mapping[str, Any], name: str) -> dict[str, Any]:
    given = written.get("type_params") or {}
    params = {
        **dict.fromkeys(("grain_to_date", "conversion_type_params", "cumulative_type_params")),
        **given,
        **{key: _input(given.get(key), _METRIC) for key in ("numerator", "denominator")},
        "measure": _input(given.get("measure"), _MEASURE),
        "metrics": [_input(each, _METRIC) for each in given.get("metrics") or ()],
        "expr": None if given.get("expr") is None else str(given["expr"]),
        "window": _window(given.get("window")),
    }
    if (kind := str(written.get("type", "simple")).lower()) == "cumulative":
        own = given.get("cumulative_type_params") or {}
        params["cumulative_type_params"] = {
            "window": _window(own.get("window")) or params["window"],
            "grain_to_date": own.get("grain_to_date") or params["grain_to_date"],
            "period_agg": own.get("period_agg", "first"),
        }
    spelt_out = {"type": kind, "type_params": params, "filter": _filter(written.get("filter"))}
    return {"label": name, "time_granularity": None, **written, **spelt_out}


def _input(written: Any, defaults: Mapping[str, Any]) -> dict[str, Any] | None:
    if written is None:
        return None
    found = {**defaults, **(written if isinstance(written, dict) else {"name": written})}
    if "offset_window" in found:
        found["offset_window"] = _window(found["offset_window"])
    return {**found, "filter": _filter(found["filter"])}


def _filter(written: Any) -> dict[str, Any] | None:
    return {"where_filters": [{"where_sql_template": each} for each in listed(written)]} if written else None


def _window(written: Any) -> dict[str, Any] | None:
    count, _, unit = str(written).lower().partition(" ")
    return {"count": int(count), "granularity": unit.removesuffix("s")} if count.isdecimal() else None
