"""Snapshots: first those on which the tools agree, then where they differ on purpose."""

from dataclasses import replace

from benchmarks.engine.differential.case import Case, Difference, Outcome, Step, create, insert, model

STRATEGIES = {
    "timestamp": {"strategy": "timestamp", "updated_at": "updated_at"},
    "check": {"strategy": "check", "check_cols": ["status"]},
}


def snapshot(kind: str = "timestamp", **config: object) -> str:
    return model(materialized="snapshot", **{"unique_key": "id", **STRATEGIES[kind], **config})


def orders(kind: str = "timestamp", more: str = "") -> Step:
    rows = ", ".join(f"({number}, 'new', '2024-01-01')" for number in range(1, 5))
    return Step(create(f"id int, status text, updated_at {kind}", rows + more))


def change(key: int, status: str) -> str:
    return f"update $source set status = {status}, updated_at = updated_at + interval '1 day' where id = {key};"


def delete(key: int) -> str:
    return f"delete from $source where id = {key};"


RETURN = insert("(2, 'new', '2024-01-01')")
CHANGES = [
    Step(change(1, "'paid'") + change(3, "null") + delete(2) + insert("(5, 'new', '2024-01-02')")),
    Step(change(1, "'new'") + change(3, "'sent'") + delete(4)),
    Step(),
    Step(change(5, "'paid'"), full_refresh=True),
]


def life(strategy: str, hard_deletes: str, by_dbt: int) -> list[Step]:
    """:param by_dbt: how many of the first steps dbt takes on both sides."""
    # Under `timestamp` a deleted key's return is one of the differences.
    returns = [Step(RETURN)] if strategy == "check" or hard_deletes == "ignore" else []
    return [replace(step, by_dbt=number < by_dbt) for number, step in enumerate([orders(), *CHANGES, *returns])]


PLAIN = [orders(), *CHANGES]
ORDINARY = [
    *(
        Case(
            f"snapshot_{strategy}_{hard_deletes}{suffix}",
            snapshot(strategy, hard_deletes=hard_deletes),
            life(strategy, hard_deletes, by_dbt),
        )
        for strategy in STRATEGIES
        for hard_deletes in ("ignore", "invalidate", "new_record")
        for suffix, by_dbt in (("", 0), ("_carried_on", 2))
    ),
    Case("snapshot_timestamptz", snapshot(hard_deletes="invalidate"), [orders("timestamptz"), *CHANGES]),
    Case("snapshot_composite_key", snapshot(unique_key=["id", "status"]), PLAIN[:1] + PLAIN[3:]),
    Case("snapshot_check_all", snapshot("check", check_cols="all"), PLAIN),
    Case("snapshot_check_with_updated_at", snapshot("check", updated_at="updated_at"), PLAIN),
    Case("snapshot_invalidate_hard_deletes", snapshot(invalidate_hard_deletes=True), PLAIN),
    Case(
        "snapshot_open_end", snapshot(dbt_valid_to_current="timestamp '9999-12-31'", hard_deletes="new_record"), PLAIN
    ),
    Case("snapshot_own_names", snapshot(snapshot_meta_column_names={"dbt_scd_id": "version_id"}), PLAIN),
    Case(
        "snapshot_column_comes_and_goes",
        snapshot(),
        [
            orders(),
            Step("alter table $source add note text default 'none';" + change(1, "'paid'")),
            Step("alter table $source drop note;" + change(2, "'paid'")),
        ],
    ),
]


def difference(name: str, text: str, steps: list[Step], probe: str, dbt: str, ours: str | Outcome) -> Difference:
    outcome = Outcome(ours) if isinstance(ours, str) else ours
    return Difference(f"snapshot_{name}", text, steps, probe, dbt=Outcome(dbt), ours=outcome)


CURRENT = "select count(*) from $target where dbt_valid_to is null"
# How many versions there are, and how many of them do not last, or start before an earlier one has ended.
BROKEN = """
    select count(*), count(*) filter (where dbt_valid_to <= dbt_valid_from or ended > dbt_valid_from)
    from (select *, lag(dbt_valid_to) over (partition by id order by dbt_valid_from, dbt_valid_to) as ended
        from $target) versions"""
LEAVES_AND_RETURNS = [orders(), Step(delete(2)), Step(RETURN)]

DIFFERENCES = [
    difference(
        "duplicate_keys",
        snapshot(),
        [orders(more=", (1, 'twin', '2024-01-02')")],
        CURRENT,
        "(5)",
        Outcome(None, "more than once"),
    ),
    difference("null_key", snapshot(), [orders(more=", (null, 'new', '2024-01-01')"), Step()], CURRENT, "(6)", "(5)"),
    difference(
        "null_updated_at",
        snapshot(),
        [
            orders(more=", (5, 'new', null)"),
            Step("update $source set status = 'paid', updated_at = now() where id = 5"),
        ],
        "select status, dbt_valid_from is null from $target where id = 5",
        "(new,t)",
        "(new,f) (paid,f)",
    ),
    difference(
        "stamp_steps_back",
        snapshot(),
        [orders(), Step("update $source set status = 'paid', updated_at = '2023-12-31' where id = 1")],
        "select status from $target where id = 1 and dbt_valid_to is null",
        "(new)",
        "(paid)",
    ),
    difference(
        "return_after_invalidate", snapshot(hard_deletes="invalidate"), LEAVES_AND_RETURNS, BROKEN, "(5,1)", "(5,0)"
    ),
    difference(
        "return_after_new_record", snapshot(hard_deletes="new_record"), LEAVES_AND_RETURNS, BROKEN, "(6,2)", "(6,0)"
    ),
    difference(
        "change_at_the_same_time",
        snapshot("check", updated_at="updated_at"),
        [orders(), Step("update $source set status = 'paid' where id = 1")],
        BROKEN,
        "(5,1)",
        "(5,0)",
    ),
    difference(
        "new_checked_column",
        snapshot("check", check_cols="all"),
        [orders(), Step("alter table $source add note text; update $source set note = 'gift' where id = 1")],
        BROKEN,
        "(8,0)",
        "(5,0)",
    ),
    *(
        difference(
            name,
            snapshot(hard_deletes="invalidate"),
            [orders(), Step(f"delete from $source where id > {left}")],
            CURRENT,
            f"({left})",
            Outcome("(4)", error),
        )
        for name, left, error in (("empty_source", 0, "the source is empty"), ("great_loss", 1, "max_fraction"))
    ),
    difference(
        "session_zone",
        snapshot("check", pre_hook="set local timezone = 'Asia/Tokyo'"),
        [orders()],
        "select distinct round(extract(epoch from dbt_valid_from - timezone('UTC', now())) / 3600) from $target",
        "(9)",
        "(0)",
    ),
    difference(
        "dated_by_day",
        snapshot(),
        [orders("date")],
        "select distinct pg_typeof(dbt_valid_from) = 'date'::regtype from $target",
        "(t)",
        "(f)",
    ),
    Difference(
        "snapshot_new_record_later",
        snapshot(),
        [orders(), Step(delete(2), model=snapshot(hard_deletes="new_record"))],
        BROKEN,
        dbt=Outcome("(4,0)", "dbt_is_deleted"),
        ours=Outcome("(5,0)"),
    ),
]

CASES = [*ORDINARY, *DIFFERENCES]
