"""One case as each tool is given it."""

from typing import Any

from benchmarks.engine.speed.cases import Case, Step

SQL = "select * from {{ source('raw', 'src') }}"


def ours(case: Case, step: Step | None = None) -> dict[str, Any]:
    options = {"checkpoint_column": case.checkpoint, **case.options, **(step.options if step else {})}
    return {"sql": SQL, "target": "analytics.ours", "full_refresh": bool(step and step.full_refresh), **options}


def for_dbt(case: Case, step: Step | None = None) -> dict[str, str]:
    """A model for each strategy that could be dbt's fastest, with the filter that its documentation teaches."""
    options = ours(case, step)
    behind = f" - interval '{options['lookback']}'" if "lookback" in options else ""
    condition = f"{case.checkpoint} > (select max({case.checkpoint}){behind} from {{{{ this }}}})"
    config = {
        "materialized": "incremental",
        "on_schema_change": options.get("on_schema_change", "ignore"),
        "indexes": [{"columns": columns} for columns in (case.key, [case.checkpoint]) if columns],
        **({"unique_key": options["unique_key"]} if case.key else {}),
    }
    return {
        f"dbt_{strategy.replace('+', '_')}": f"{{{{ config({ {**config, 'incremental_strategy': strategy}!r} ) }}}}\n"
        f"{SQL} {{% if is_incremental() %}} where {condition} {{% endif %}}"
        for strategy in (("merge", "delete+insert") if case.key else ("append",))
    }
