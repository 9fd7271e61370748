"""Microbatch, backfills, snapshots, partitions, deletes and checks, each beside the nearest thing in dbt."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone
from typing import Any

from benchmarks.engine.speed.cases import KEYED, ORDER, Case, Step
from benchmarks.engine.speed.models import SQL


@dataclass(frozen=True)
class Contest:
    """
    :param rival: the dbt model that does the same job, or else another of our tables in the scene.
    :param compared: the columns in which the two tables must be equal.
    """

    title: str
    options: dict[str, Any]
    rival: str
    compared: str = "*"


@dataclass(frozen=True)
class Scene:
    """
    A source, and the tables that both tools make of it.

    :param contests: by the name of our table.
    :param dbt: the text of dbt's models, by name.
    :param change: SQL that changes the source before each round, besides `step`. `{round}` counts from 0.
    :param tests: by dbt's model and column.
    """

    source: Case
    step: Step
    contests: dict[str, Contest]
    dbt: dict[str, str]
    change: str = ""
    backfill: tuple[str, str] | None = None
    tests: dict[str, dict[str, list[object]]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.source.name


def _for_dbt(query: str = SQL, indexed: tuple[str, ...] = ("id", "updated_at"), **config: object) -> str:
    config = {"materialized": "incremental", "indexes": [{"columns": [column]} for column in indexed], **config}
    return "{{ config(" + ", ".join(f"{name}={value!r}" for name, value in config.items()) + ") }}\n" + query


def _days_ago(days: int) -> str:
    return str(datetime.now(timezone.utc).date() - timedelta(days))


DAILY = {"incremental_strategy": "microbatch", "event_time": "updated_at", "batch_size": "day", "begin": _days_ago(89)}
DAYS = Case(
    "microbatch",
    450_000,
    [],
    stamp=f"(date '{_days_ago(89)}' - date '2024-01-01' + (n - 1) / 5000.0) * interval '1 day'",
)
MICROBATCH = Scene(
    DAYS,
    Step("first load of 90 batches, 5k rows each", 0, is_first_load=True),
    {
        "keyed": Contest("with a key", DAILY | KEYED, "dbt_keyed"),
        "keyless": Contest("no key", DAILY, "dbt_keyed"),
        "two_at_once": Contest("no key, concurrent_batches=2", DAILY | {"concurrent_batches": 2}, "dbt_keyed"),
    },
    {"dbt_keyed": _for_dbt(**DAILY, **KEYED)},
)
BACKFILL = Scene(
    replace(DAYS, name="backfill", rows=75_000),
    Step("14 batches of 5k rows, 10% changed", 0),
    {"keyed": MICROBATCH.contests["keyed"]},
    MICROBATCH.dbt,
    change="update raw.src set amount = amount + 1 where id % 10 = {round}",
    backfill=(_days_ago(89), _days_ago(75)),
)

SNAPSHOT = {"materialized": "snapshot", **KEYED}
BY_TIME = SNAPSHOT | {"strategy": "timestamp", "updated_at": "updated_at"}
BY_VALUE = SNAPSHOT | {"strategy": "check", "check_cols": ["customer_id", "status", "amount"]}
# Under `check` each tool dates the versions by its own run.
UNDATED = "id, customer_id, status, amount, updated_at, dbt_valid_to is null"
# dbt finds the rows to close by their dbt_scd_id.
SNAPSHOT_INDEXES = ("id", "dbt_scd_id")
SNAPSHOTS = Scene(
    Case("snapshot", 1_000_000, []),
    Step("1M rows, 1% changed", 10_000),
    {
        "by_time": Contest("timestamp", BY_TIME, "dbt_by_time"),
        "by_value": Contest("check", BY_VALUE, "dbt_by_value", UNDATED),
    },
    {
        "dbt_by_time": _for_dbt(indexed=SNAPSHOT_INDEXES, **BY_TIME),
        "dbt_by_value": _for_dbt(indexed=SNAPSHOT_INDEXES, **BY_VALUE),
    },
)

MERGE = {**KEYED, "checkpoint_column": "updated_at"}
NEWER = SQL + " {% if is_incremental() %} where updated_at > (select max(updated_at) from {{ this }}) {% endif %}"
DBT_MERGE = {**KEYED, "incremental_strategy": "merge"}
DELETE_ABSENT = "delete from {{ this }} t where not exists (select from raw.src s where s.id = t.id)"
CHECKS = [{"not_null": ["id", "amount"]}, {"unique": "id"}, "status in ('new', 'paid', 'sent')"]
MERGES = Scene(
    Case("merge_options", 500_000, [], ORDER + ", date '2024-01-01' + (n / 1400)::int as placed_on, false as gone"),
    Step("500k rows, 10k changed, 500 flagged, 500 deleted", 10_000),
    {
        "plain": Contest("none", MERGE, "dbt_plain"),
        "parted": Contest("partition_by, 12 months", MERGE | {"partition_by": {"column": "placed_on"}}, "plain"),
        "flagged": Contest("deleted_column", MERGE | {"deleted_column": "gone"}, "dbt_hook_on_flag"),
        "pruned": Contest("hard_deletes", MERGE | {"hard_deletes": "delete"}, "dbt_hook_on_keys"),
        "checked": Contest("4 checks", MERGE | {"checks": CHECKS}, "dbt_with_tests"),
    },
    {
        "dbt_plain": _for_dbt(NEWER, **DBT_MERGE),
        "dbt_hook_on_flag": _for_dbt(NEWER, post_hook="delete from {{ this }} where gone", **DBT_MERGE),
        "dbt_hook_on_keys": _for_dbt(NEWER, post_hook=DELETE_ABSENT, **DBT_MERGE),
        "dbt_with_tests": _for_dbt(NEWER, **DBT_MERGE),
    },
    # Even ids, which the step does not update.
    change="""
        update raw.src set gone = true, updated_at = (select max(updated_at) from raw.src) + id * interval '1 us'
        where id % 1000 = 2 * {round} and id <= 500000;
        delete from raw.src where id % 1000 = 500 + 2 * {round} and id <= 500000""",
    tests={
        "dbt_with_tests": {
            "id": ["not_null", "unique"],
            "amount": ["not_null"],
            "status": [{"accepted_values": {"arguments": {"values": ["new", "paid", "sent"]}}}],
        }
    },
)

SCENES = [MICROBATCH, BACKFILL, SNAPSHOTS, MERGES]
