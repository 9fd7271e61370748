"""Contracts, headers, hooks and expressions, on all of which the tools agree."""

from dataclasses import replace

from benchmarks.engine.differential.case import SOURCE, Case, Step, create, insert, model, replace_rows
from benchmarks.engine.differential.snapshots import CHANGES, PLAIN, life, orders, snapshot

CONSTRAINTS = "select pg_get_constraintdef(oid) from pg_constraint where conrelid = '$target'::regclass"
INDEXED = (
    "select substring(pg_get_indexdef(indexrelid) from 'USING (.*)') from pg_index where indrelid = '$target'::regclass"
)
FIRST = Step(create("id int, label text, price numeric", "(1, 'a', 1.005), (2, 'b', 2)"))
MORE = Step(insert("(3, 'c', 3)"))
TOO_LONG = Step(insert("(4, 'long', 4)"), fails=("too long", "too long"))
DECLARED = {
    "columns": [
        {"name": "price", "data_type": "numeric(5,2)", "constraints": [{"type": "check", "expression": "price > 0"}]},
        {"name": "label", "data_type": "varchar(3)", "constraints": [{"type": "not_null"}, {"type": "unique"}]},
        {"name": "id", "data_type": "smallint"},
    ],
    "constraints": [{"type": "primary_key", "columns": ["id"]}, {"type": "custom", "expression": "unique (id, price)"}],
}
ENFORCED = {"contract": {"enforced": True}}
HEADER = "set timezone = 'Asia/Tokyo'; create function pg_temp.twice(int) returns int language sql as 'select $$1 * 2';"
KEYED = ["alter table {{ this }} add primary key (id)", "create index on {{ this }} (label)"]
OTHER_CASE = Step(replace_rows("(5, 'A', 5), (6, 'c', 6)"))
RECASED = Step("update $source set status = 'NEW', updated_at = '2025-01-01' where id = 1")


def carried_on(*steps: Step) -> list[Step]:
    return [replace(steps[0], by_dbt=True), *steps[1:]]


CASES = [
    Case(
        "contract_table", model(materialized="table", **ENFORCED), [FIRST, MORE, TOO_LONG], CONSTRAINTS, None, DECLARED
    ),
    Case(
        "contract_carried_on",
        model(materialized="table", **ENFORCED),
        carried_on(FIRST, MORE, Step()),
        CONSTRAINTS,
        properties=DECLARED,
    ),
    Case("contract_view", model(materialized="view", **ENFORCED), [FIRST, MORE], properties=DECLARED),
    Case(
        "contract_incremental",
        model(unique_key="id", on_schema_change="append_new_columns", **ENFORCED),
        [FIRST, MORE, Step(full_refresh=True), TOO_LONG],
        CONSTRAINTS,
        properties=DECLARED,
    ),
    Case(
        "contract_mismatch",
        model(materialized="table", **ENFORCED),
        [FIRST, Step("alter table $source alter id type bigint", fails=("enforced contract", "id is bigint"))],
        properties=DECLARED,
    ),
    Case(
        "sql_header",
        model(
            f"{{% call set_sql_header(config) %}}{HEADER}{{% endcall %}}"
            f"select pg_temp.twice(id), to_timestamp(0)::text from ({SOURCE}) s",
            materialized="table",
        ),
        [FIRST, MORE],
    ),
    Case(
        "hook_keys_carried_on", model(materialized="table", post_hook=KEYED), carried_on(FIRST, MORE, Step()), INDEXED
    ),
    Case(
        "hook_commits",
        model(materialized="table", post_hook=["update {{ this }} set price = 0; commit", "vacuum {{ this }}", ""]),
        [FIRST, MORE],
    ),
    Case("expression_as_key", model(unique_key="lower(label)"), [FIRST, OTHER_CASE]),
    Case(
        "expression_as_key_delete_insert",
        model(unique_key="lower(label)", incremental_strategy="delete+insert"),
        [FIRST, OTHER_CASE],
    ),
    Case(
        "snapshot_expression_carried_on",
        snapshot(unique_key="id || '-x'", updated_at="updated_at::timestamp", hard_deletes="invalidate"),
        life("timestamp", "invalidate", by_dbt=2),
    ),
    Case(
        "snapshot_expression_namesake", snapshot(unique_key=["id", "lower(status)"]), [orders(), RECASED, *CHANGES[2:]]
    ),
    Case("snapshot_cast_in_check_cols", snapshot("check", check_cols=["status::varchar"]), PLAIN),
]
