"""Microbatch models: first those on which the tools agree, then where they differ on purpose."""

from datetime import datetime, timezone

from benchmarks.engine.differential.case import SOURCE, Case, Difference, Outcome, Step, create, insert, model

# Ordinary runs have batches of a year, so that no case depends on the hour at which it is played.
YEAR = datetime.now(timezone.utc).year
MARCH = ("2024-03-01", "2024-03-03")
IDS = "select id from $target"


def batched(query: str = SOURCE, **config: object) -> str:
    yearly = {"event_time": "at", "batch_size": "year", "begin": f"{YEAR - 3}-01-01", "unique_key": "id"}
    return model(query, incremental_strategy="microbatch", **yearly | config)


def events(kind: str = "timestamptz") -> str:
    """Each id is its row's age in years. The future row and the oldest are in no batch."""
    rows = ", ".join(f"({age}, '{YEAR - age}-01-01', 1)" for age in range(-1, 5))
    return create(f"id int, at {kind}, amount int", rows)


RAISE = "update $source set amount = amount + 1;"
LATE = insert(f"(11, '{YEAR - 1}-12-31 23:59:59.999999', 1), (12, '{YEAR - 2}-12-31 23:59:59.999999', 1)")
MOVE = f"update $source set at = '{YEAR}-01-01' where id = 3"
LIFE = [Step(RAISE + LATE), Step(), Step(MOVE), Step(full_refresh=True), Step(RAISE)]
BOUNDS = """
    select *, '{{ model.batch.id }}'::text as batch, '{{ model.batch.event_time_start }}'::text as batch_start,
        '{{ model.batch.event_time_end }}'::text as batch_end from {{ source('raw', '$name') }}"""
TOTALS = "select date_trunc('year', at) as at, sum(amount) as amount from {{ source('raw', '$name') }} group by 1"
HOURS = create("id int, at timestamptz, amount int") + (
    "insert into $source select n, timestamptz '2024-02-28' + n * interval '6 hours', 1 from generate_series(0, 30) n"
)
BACKFILLS = [Step(HOURS, backfill=MARCH), Step(RAISE, backfill=("2024-03-02", "2024-03-05"))]

ORDINARY = [
    *(
        Case(f"microbatch_{kind}", batched(), [Step(events(kind)), *LIFE])
        for kind in ("timestamptz", "timestamp", "date")
    ),
    Case("microbatch_lookback", batched(lookback=2), [Step(events()), *LIFE]),
    Case("microbatch_bounds", batched(BOUNDS), [Step(events()), *LIFE]),
    Case("microbatch_totals", batched(TOTALS, unique_key="at"), [Step(events()), *LIFE[:2]]),
    Case("microbatch_update_columns", batched(merge_update_columns=["at"]), [Step(events()), *LIFE]),
    Case(
        "microbatch_new_column",
        batched(on_schema_change="append_new_columns"),
        [Step(events()), Step("alter table $source add note text default 'new'")],
    ),
    Case("microbatch_carried_on", batched(), [Step(events(), by_dbt=True), *LIFE]),
    Case("microbatch_backfill_days", batched(BOUNDS, batch_size="day", begin="2024-01-01"), BACKFILLS),
    Case(
        "microbatch_backfill_months",
        batched(BOUNDS, batch_size="month", begin="2024-01-01"),
        [Step(HOURS, backfill=("2024-02-01", "2024-04-01")), Step(RAISE, backfill=("2024-03-01", "2024-04-01"))],
    ),
]

# The source is filtered on `at`, and these date their rows by something else.
RAW = "{{ source('raw', '$name') }}"
EARLIER = f"select id, at - (id % 3) * interval '1 year' as at, amount from {RAW}"
LATER = f"select id, at + interval '400 days' as at, amount from {RAW}"
ZONED = f"select id, at at time zone 'America/Los_Angeles' as at, amount from {RAW}"
JOINED = f"""
    select e.id, s.at, e.amount from ({SOURCE}) e
    join (select id, at - interval '1 year' as at from $source) s using (id)"""
ORDINARY += [
    *(
        Case(f"microbatch_dated_{name}", batched(query), [Step(events()), *LIFE], in_project=True)
        for name, query in {"earlier": EARLIER, "later": LATER, "in_a_zone": ZONED, "by_a_join": JOINED}.items()
    ),
    Case("microbatch_dated_carried_on", batched(EARLIER), [Step(events(), by_dbt=True), *LIFE], in_project=True),
    Case(
        "microbatch_dated_backfill",
        batched(EARLIER.replace("1 year", "1 day"), batch_size="day", begin="2024-01-01"),
        BACKFILLS,
        in_project=True,
    ),
    Case(
        "microbatch_totals_in_project", batched(TOTALS, unique_key="at"), [Step(events()), *LIFE[:2]], in_project=True
    ),
]
SPINE = f"""
    select years.at, count(e.id) as events
    from generate_series(timestamptz '{YEAR - 3}-01-01', '{YEAR}-01-01', '1 year') years(at)
    left join ({SOURCE}) e on e.at = years.at group by 1"""

ALL = "(0) (1) (2) (3)"
DIVIDING = "select id, at, 1 / amount as share from {{ source('raw', '$name') }}"
BREAK = "update $source set amount = 0 where id = 2;"

DIFFERENCES = [
    Difference(
        "microbatch_without_key",
        batched(unique_key=None),
        [Step(events())],
        probe=IDS,
        dbt=Outcome("(3)", "PARTIAL SUCCESS"),
        ours=Outcome(ALL),
    ),
    Difference(
        "microbatch_null_time",
        batched(),
        [Step(events()), Step(insert("(9, null, 1)"))],
        probe=IDS,
        dbt=Outcome(ALL),
        ours=Outcome(ALL, "belong to no batch"),
    ),
    Difference(
        "microbatch_row_leaves",
        batched(),
        [Step(events()), Step("delete from $source where id = 1")],
        probe=IDS,
        dbt=Outcome(ALL),
        ours=Outcome("(0) (2) (3)"),
    ),
    Difference(
        "microbatch_gap",
        batched(),
        [Step(events()), Step("delete from $target where id < 3")],
        probe=IDS,
        dbt=Outcome("(0) (1) (3)"),
        ours=Outcome(ALL),
    ),
    Difference(
        "microbatch_failed_batch",
        batched(DIVIDING),
        [Step(events() + BREAK)],
        probe=IDS,
        dbt=Outcome("(0) (1) (3)", "PARTIAL SUCCESS"),
        ours=Outcome("(3)", "division by zero"),
    ),
    Difference(
        "microbatch_after_failed_batch",
        batched(DIVIDING),
        [Step(events() + BREAK, fails=("PARTIAL SUCCESS", "division by zero")), Step(RAISE)],
        probe=IDS,
        dbt=Outcome("(0) (1) (3)"),
        ours=Outcome(ALL),
    ),
    Difference(
        "microbatch_failed_rebuild",
        batched(DIVIDING),
        [Step(events()), Step(BREAK, full_refresh=True)],
        probe=IDS,
        dbt=Outcome("(0) (1) (3)", "PARTIAL SUCCESS"),
        ours=Outcome(ALL, "division by zero"),
    ),
    Difference(
        "microbatch_unfiltered_input",
        batched("select * from $source"),
        [Step(events())],
        probe=IDS,
        dbt=Outcome(f"(-1) {ALL} (4)"),
        ours=Outcome(ALL),
    ),
    Difference(
        "microbatch_spine",
        batched(SPINE, unique_key="at"),
        [Step(events())],
        probe="select sum(events) from $target",
        in_project=True,
        dbt=Outcome("(1)"),
        ours=Outcome("(4)"),
    ),
    Difference(
        "microbatch_dated_older_batch",
        batched(EARLIER),
        [
            Step(events() + insert(f"(1, '{YEAR - 3}-06-01', 7)")),
            Step(backfill=(f"{YEAR - 3}-01-01", f"{YEAR - 2}-01-01")),
        ],
        probe="select amount from $target where id = 1",
        in_project=True,
        dbt=Outcome("(7)"),
        ours=Outcome("(1)"),
    ),
    Difference(
        "microbatch_part_of_a_batch",
        batched(batch_size="month", begin="2024-01-01"),
        [Step(HOURS, backfill=("2024-03-01", "2024-04-01")), Step(RAISE, backfill=("2024-03-02", "2024-03-03"))],
        probe="select count(*) from $target where amount = 2",
        dbt=Outcome("(23)"),
        ours=Outcome("(4)"),
    ),
    Difference(
        "microbatch_older_row_of_a_key",
        batched(),
        [
            Step(events() + insert(f"(0, '{YEAR - 3}-06-01', 7)")),
            Step("delete from $source where id = 0 and amount = 1"),
        ],
        probe="select amount from $target where id = 0",
        dbt=Outcome("(1)"),
        ours=Outcome("(7)"),
    ),
    Difference(
        "rebuild_from_nothing",
        model(SOURCE, unique_key="id"),
        [Step(create("id int", "(1)")), Step("truncate $source", full_refresh=True)],
        probe="select count(*) from $target",
        dbt=Outcome("(0)"),
        ours=Outcome("(1)", "allow_empty"),
    ),
]

CASES = [*ORDINARY, *DIFFERENCES]
