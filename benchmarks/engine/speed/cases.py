"""What is timed: a source, the model on it, and what happens to the source between runs."""

from dataclasses import dataclass, field
from typing import Any

ORDER = """n % 50000 as customer_id, (array['new', 'paid', 'sent'])[1 + n % 3] as status,
    (n % 9999 / 10.0)::numeric(10,2) as amount"""
KEYED = {"unique_key": "id"}


@dataclass(frozen=True)
class Step:
    """
    :param changed: rows that change in the source before each run. Half are updates spread over the table.
    :param adds_column: the source also gains a column before each run.
    """

    name: str
    changed: int
    options: dict[str, Any] = field(default_factory=dict)
    adds_column: bool = False
    full_refresh: bool = False
    is_first_load: bool = False


@dataclass(frozen=True)
class Case:
    """
    :param columns: the source's columns but `id` and `updated_at`, as SQL of the row's number `n`.
    :param stamp: the `updated_at` of the first rows; by default one a second.
    :param is_busy: other sessions write to the database all the while.
    :param has_trigger: our table has a trigger, which makes a rebuild refill it. dbt would drop the trigger.
    """

    name: str
    rows: int
    steps: list[Step]
    columns: str = ORDER
    options: dict[str, Any] = field(default_factory=lambda: KEYED)
    stamp: str = "n * interval '1 second'"
    is_busy: bool = False
    has_trigger: bool = False

    @property
    def key(self) -> list[str]:
        key = self.options.get("unique_key", [])
        return [key] if isinstance(key, str) else key

    @property
    def checkpoint(self) -> str:
        return self.options.get("checkpoint_column", "updated_at")


HEADLINE = Case(
    "headline",
    3_000_000,
    [
        Step("nothing new", 0),
        Step("1k changed", 1000),
        Step("3-day lookback, 1k changed", 1000, {"lookback": "3 days"}),
        Step("300k changed", 300_000),
        Step("full refresh", 0, full_refresh=True),
        Step("first load", 0, full_refresh=True, is_first_load=True),
    ],
)

SIZES = [Step("1k", 1000), Step("50k", 50_000)]
FEW = [Step("1k", 1000), Step("10k", 10_000)]
REBUILD = [Step("1k changed", 1000, full_refresh=True)]
WIDE = ORDER + "".join(f", n + {i} as c{i}" for i in range(195))
JSON = ORDER + ", (select jsonb_agg(md5(n || '-' || i)) from generate_series(1, 150) i) as payload"

BREADTH = [
    Case("append", 500_000, SIZES, options={}),
    Case("append_10k_ties", 500_000, SIZES, options={}, stamp="(n - 1) / 10000 * interval '1 day'"),
    Case("append_by_id", 500_000, SIZES, options={"checkpoint_column": "id"}),
    Case("delete_insert", 500_000, SIZES, options={**KEYED, "incremental_strategy": "delete+insert"}),
    Case("composite_key", 500_000, SIZES, ORDER + ", n % 997 as a, n / 997 as b", {"unique_key": ["a", "b"]}),
    Case("text_key", 500_000, SIZES, ORDER + ", 'order-' || md5(n::text) as code", {"unique_key": "code"}),
    Case("uuid_key", 500_000, SIZES, ORDER + ", md5(n::text)::uuid as code", {"unique_key": "code"}),
    # No row with a NULL in its key is updated, or dbt would double it and the tables could not be compared.
    Case("null_keys", 500_000, SIZES, ORDER + ", nullif(n % 2, 0) as a", {"unique_key": ["a", "id"]}),
    Case("200_columns", 100_000, FEW, WIDE),
    Case("5kb_json", 30_000, FEW, JSON),
    Case("busy_source", 500_000, SIZES, is_busy=True),
    Case(
        "new_column",
        500_000,
        [Step(step.name, step.changed, adds_column=True) for step in SIZES],
        options={**KEYED, "on_schema_change": "append_new_columns"},
    ),
    Case("swap_small", 10_000, REBUILD),
    Case("swap_large", 500_000, REBUILD),
    Case("refill_small", 10_000, REBUILD, has_trigger=True),
    Case("refill_large", 500_000, REBUILD, has_trigger=True),
]
