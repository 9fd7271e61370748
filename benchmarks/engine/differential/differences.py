"""Where the tools differ on purpose. Each case has a row in docs/from-dbt.md."""

from benchmarks.engine.differential.case import (
    GATE,
    GRANTS,
    INDEXES,
    SOURCE,
    Difference,
    Outcome,
    Step,
    create,
    insert,
    model,
    replace_rows,
    retype,
)

MERGE = {"incremental_strategy": "merge", "unique_key": "id"}
DELETE_INSERT = {"incremental_strategy": "delete+insert", "unique_key": "id"}
KIND = "select relkind from pg_class where oid = '$target'::regclass"
TWO_ROWS = Step(create("id int, label text", "(1, 'a'), (2, 'b')"))
BOTH_ROWS = "(1,a) (2,b)"


def checkpoint_case(name: str, steps: list[Step], *, dbt: str, ours: str, **config: object) -> Difference:
    """dbt gets a filter on the highest stored `stamp`. We get `checkpoint_column` in its place."""
    return Difference(
        name,
        model(newer="stamp", **config),
        steps,
        probe="select id from $target",
        our_model=model(checkpoint_column="stamp", **config),
        dbt=Outcome(dbt),
        ours=Outcome(ours),
    )


def late_commit(stamp_type: str) -> list[Step]:
    return [
        Step(create(f"id int, stamp {stamp_type}", "(1)")),
        Step(insert("(3)"), uncommitted=insert("(2)")),
        Step(),
    ]


ONE_DAY = Step(create("id int, stamp date", "(1, '2024-01-01')"))
TIE = [ONE_DAY, Step(insert("(2, '2024-01-01')"))]

CHECKPOINTS = [
    checkpoint_case("tie_with_key", TIE, dbt="(1)", ours="(1) (2)", **MERGE),
    checkpoint_case("tie_without_key", TIE, dbt="(1)", ours="(1) (2)"),
    Difference(
        "tie_with_inclusive_filter",
        model(newer="stamp").replace(" > ", " >= "),
        TIE,
        probe="select id from $target",
        our_model=model(checkpoint_column="stamp"),
        dbt=Outcome("(1) (1) (2)"),
        ours=Outcome("(1) (2)"),
    ),
    checkpoint_case(
        "late_commit_by_clock", late_commit("timestamptz default now()"), dbt="(1) (3)", ours="(1) (2) (3)"
    ),
    checkpoint_case("late_commit_by_sequence", late_commit("bigserial"), dbt="(1) (3)", ours="(1) (2) (3)"),
    checkpoint_case("null_stamp", [ONE_DAY, Step(insert("(2, null)"))], dbt="(1)", ours="(1) (2)"),
    checkpoint_case(
        "future_stamp",
        [ONE_DAY, Step(insert("(2, '2999-01-01')")), Step(insert("(3, '2024-01-02')"))],
        dbt="(1) (2)",
        ours="(1) (2) (3)",
    ),
    Difference(
        "empty_first_load",
        model(newer="id"),
        [Step(create("id int")), Step(insert("(1)"))],
        dbt=Outcome(""),
        ours=Outcome("(1)"),
    ),
    Difference(
        "truncated_target",
        model(newer="id"),
        [TWO_ROWS, Step("truncate $target")],
        dbt=Outcome(""),
        ours=Outcome(BOTH_ROWS),
    ),
]

NULL_KEY = [Step(create("id int, part int, label text", "(1, null, 'a')")), Step("update $source set label = 'b'")]
GATED = model(newer="id", post_hook=f"select pg_advisory_xact_lock_shared({GATE})")
CONFLICT = "more than once with different values"

KEYS = [
    *(
        Difference(
            f"null_key_{strategy.replace('+', '_')}",
            model(incremental_strategy=strategy, unique_key=["id", "part"]),
            NULL_KEY,
            dbt=Outcome("(1,,a) (1,,b)"),
            ours=Outcome("(1,,b)"),
        )
        for strategy in ("merge", "delete+insert")
    ),
    Difference(
        "identical_duplicates",
        model(**MERGE),
        [Step(create("id int, label text", "(1, 'a'), (1, 'a')"))],
        dbt=Outcome("(1,a) (1,a)"),
        ours=Outcome("(1,a)"),
    ),
    Difference(
        "duplicates_on_first_load",
        model(**MERGE),
        [Step(create("id int, label text", "(1, 'a'), (1, 'b')"))],
        dbt=Outcome("(1,a) (1,b)"),
        ours=Outcome(None, CONFLICT),
    ),
    Difference(
        "duplicates_on_rebuild",
        model(**MERGE),
        [TWO_ROWS, Step(insert("(2, 'c')"), full_refresh=True)],
        dbt=Outcome("(1,a) (2,b) (2,c)"),
        ours=Outcome(BOTH_ROWS, CONFLICT),
    ),
    Difference(
        "two_versions_in_a_batch",
        model(newer="stamp", **MERGE),
        [Step(create("id int, stamp int", "(1, 1)")), Step(insert("(1, 2), (1, 3)"))],
        our_model=model(checkpoint_column="stamp", **MERGE),
        dbt=Outcome("(1,1)", "cannot affect row a second time"),
        ours=Outcome("(1,3)"),
    ),
    Difference(
        "or_in_predicates",
        model(incremental_predicates=["label = 'a' or label = 'b'"], **DELETE_INSERT),
        [TWO_ROWS, Step(replace_rows("(1, 'c')"))],
        dbt=Outcome("(1,c)"),
        ours=Outcome("(1,c) (2,b)"),
    ),
    Difference(
        "reread_beyond_predicates",
        model(incremental_predicates=["DBT_INTERNAL_DEST.id > 1"], **MERGE),
        [TWO_ROWS, Step()],
        dbt=Outcome("(1,a) (1,a) (2,b)"),
        ours=Outcome(BOTH_ROWS),
    ),
    Difference(
        "change_beyond_predicates",
        model(incremental_predicates=["DBT_INTERNAL_DEST.id > 1"], **MERGE),
        [TWO_ROWS, Step(replace_rows("(1, 'c')"))],
        dbt=Outcome("(1,a) (1,c) (2,b)"),
        ours=Outcome(BOTH_ROWS, "incremental_predicates hide a stored row"),
    ),
    Difference(
        "unchanged_rows",
        model(**MERGE),
        [TWO_ROWS, Step("update $source set label = 'c' where id = 2")],
        probe="select id as written_last from $target where age(xmin) = (select min(age(xmin)) from $target)",
        dbt=Outcome("(1) (2)"),
        ours=Outcome("(2)"),
    ),
    Difference(
        "overlapping_runs",
        GATED,
        [TWO_ROWS, Step(insert("(3, 'c')"), overlapping=True)],
        dbt=Outcome("(1,a) (2,b) (3,c) (3,c)"),
        ours=Outcome("(1,a) (2,b) (3,c)"),
    ),
    Difference(
        "overlapping_first_builds",
        GATED,
        [Step(TWO_ROWS.sql, overlapping=True)],
        dbt=Outcome(BOTH_ROWS, "duplicate key value"),
        ours=Outcome(BOTH_ROWS),
    ),
]


def type_change(old: str, stored: str, new: str, incoming: str) -> list[Step]:
    return [
        Step(create(f"id int, amount {old}", f"(1, {stored})")),
        Step(retype("amount", new) + replace_rows(f"(2, {incoming})")),
    ]


SHORT_CODE = Step(create("code varchar(3), id int", "('abc', 1)"))
LONGER_CODE = retype("code", "varchar(6)") + insert("('abcdef', 2)")
MAKE_VIEW = "create view analytics.${name}_report as select * from $target;"
REPORT = "select * from analytics.${name}_report"

SCHEMA_CHANGES = [
    Difference(
        "int_meets_fraction",
        model(),
        type_change("int", "1", "numeric", "1.5"),
        dbt=Outcome("(1,1) (2,2)"),
        ours=Outcome("(1,1) (2,1.5)"),
    ),
    Difference(
        "more_decimals",
        model(),
        type_change("numeric(10,2)", "1.25", "numeric(12,4)", "1.2345"),
        dbt=Outcome("(1,1.25) (2,1.23)"),
        ours=Outcome("(1,1.2500) (2,1.2345)"),
    ),
    Difference(
        "fewer_decimals",
        model(on_schema_change="sync_all_columns"),
        type_change("numeric(12,4)", "1.2345", "numeric(10,2)", "1.25"),
        dbt=Outcome("(1,1.23) (2,1.25)"),
        ours=Outcome("(1,1.2345) (2,1.2500)"),
    ),
    Difference(
        "timestamp_meets_date",
        model(),
        type_change("date", "'2024-01-01'", "timestamp", "'2024-01-02 08:30'"),
        dbt=Outcome("(1,2024-01-01) (2,2024-01-02)"),
        ours=Outcome('(1,"2024-01-01 00:00:00") (2,"2024-01-02 08:30:00")'),
    ),
    Difference(
        "wider_type_with_new_columns",
        model(on_schema_change="append_new_columns"),
        type_change("int", "1", "bigint", "5000000000"),
        dbt=Outcome("(1,1)", "out of range"),
        ours=Outcome("(1,1) (2,5000000000)"),
    ),
    Difference(
        "view_on_widened_column",
        model(newer="id"),
        [SHORT_CODE, Step(MAKE_VIEW + LONGER_CODE)],
        probe=REPORT,
        dbt=Outcome(None),
        ours=Outcome("(abc,1) (abcdef,2)"),
    ),
    Difference(
        "place_of_widened_column",
        model(newer="id"),
        [SHORT_CODE, Step(LONGER_CODE)],
        dbt=Outcome("(1,abc) (2,abcdef)"),
        ours=Outcome("(abc,1) (abcdef,2)"),
    ),
    Difference(
        "fail_on_longer_varchar",
        model(newer="id", on_schema_change="fail"),
        [SHORT_CODE, Step(LONGER_CODE)],
        probe="select id from $target",
        dbt=Outcome("(1) (2)"),
        ours=Outcome("(1)", "on_schema_change='fail'"),
    ),
    Difference(
        "fail_on_narrower_type",
        model(on_schema_change="fail"),
        type_change("bigint", "1", "int", "2"),
        dbt=Outcome("(1,1)", "out of sync"),
        ours=Outcome("(1,1) (2,2)"),
    ),
    Difference(
        "rebuild_on_schema_change",
        model(newer="id", on_schema_change="full_refresh"),
        [TWO_ROWS, Step("alter table $source add size int default 7")],
        dbt=Outcome(BOTH_ROWS),
        ours=Outcome("(1,a,7) (2,b,7)"),
    ),
]


def rebuild_case(name: str, by_hand: str, probe: str, *, dbt: str | None, ours: str) -> Difference:
    """Somebody hangs something on the table, and then it is rebuilt with one more row."""
    steps = [TWO_ROWS, Step(f"{by_hand}; {insert('(3, null)')}", full_refresh=True)]
    return Difference(name, model(newer="id"), steps, probe, dbt=Outcome(dbt), ours=Outcome(ours))


def catalog_names(column: str, catalog: str, table_column: str) -> str:
    return f"select {column} from {catalog} where {table_column} = '$target'::regclass"


MAKE_CHILD = """
    alter table $target add primary key (id);
    create table analytics.${name}_child (id int constraint to_parent references $target);
    insert into analytics.${name}_child values (1);"""
ID_INDEX = '(f,"btree (id)")'
UNIQUE_ID_INDEX = '(t,"btree (id)")'
LABEL_INDEX = '(f,"btree (label)")'

REBUILDS = [
    rebuild_case("rebuild_view", MAKE_VIEW, REPORT, dbt=None, ours="(1,a) (2,b) (3,)"),
    rebuild_case(
        "rebuild_materialized_view",
        MAKE_VIEW.replace("create view", "create materialized view"),
        REPORT,
        dbt=None,
        ours=BOTH_ROWS,
    ),
    rebuild_case("rebuild_grant", "grant select on $target to reader", GRANTS, dbt="", ours="(reader,SELECT)"),
    rebuild_case("rebuild_index", "create index on $target (label)", INDEXES, dbt="", ours=LABEL_INDEX),
    rebuild_case(
        "rebuild_constraint",
        "alter table $target add constraint positive check (id > 0)",
        catalog_names("conname", "pg_constraint", "conrelid"),
        dbt="",
        ours="(positive)",
    ),
    rebuild_case(
        "rebuild_trigger",
        "create trigger quiet before update on $target "
        "for each row execute function suppress_redundant_updates_trigger()",
        catalog_names("tgname", "pg_trigger", "tgrelid"),
        dbt="",
        ours="(quiet)",
    ),
    rebuild_case(
        "rebuild_policy",
        "alter table $target enable row level security; create policy first_only on $target using (id = 1)",
        "select relrowsecurity, polname from pg_class c left join pg_policy on polrelid = c.oid "
        "where c.oid = '$target'::regclass",
        dbt="(f,)",
        ours="(t,first_only)",
    ),
    rebuild_case(
        "rebuild_foreign_key",
        MAKE_CHILD,
        catalog_names("conname", "pg_constraint", "confrelid"),
        dbt="",
        ours="(to_parent)",
    ),
    rebuild_case(
        "rebuild_comment",
        "comment on table $target is 'Orders'",
        "select obj_description('$target'::regclass, 'pg_class')",
        dbt="()",
        ours="(Orders)",
    ),
    rebuild_case(
        "rebuild_publication",
        "alter table $target replica identity full; create publication feed for table $target",
        "select pubname from pg_publication_tables where tablename = '$name'",
        dbt="",
        ours="(feed)",
    ),
    Difference(
        "rebuild_orphans_a_row",
        model(newer="id"),
        [TWO_ROWS, Step(MAKE_CHILD + "delete from $source where id = 1", full_refresh=True)],
        dbt=Outcome("(2,b)"),
        ours=Outcome(BOTH_ROWS, "to_parent"),
    ),
    Difference(
        "hook_adds_named_index",
        model(
            materialized="table",
            post_hook=[
                "create index if not exists ${name}_by_id on {{ this }} (id)",
                "alter table {{ this }} drop constraint if exists positive, add constraint positive check (id >= 0)",
            ],
        ),
        [TWO_ROWS, Step()],
        probe=INDEXES,
        dbt=Outcome(""),
        ours=Outcome(ID_INDEX),
    ),
    Difference(
        "view_replaces_unknown_table",
        model(materialized="view"),
        [Step(TWO_ROWS.sql + "create table $target as select 1 as id")],
        probe=KIND,
        dbt=Outcome("(v)"),
        ours=Outcome("(r)", "no recorded run built"),
    ),
]

INDEXED = model(newer="id", indexes=[{"columns": ["label"]}])

TABLE_OPTIONS = [
    Difference("index_on_key", model(**MERGE), [TWO_ROWS], INDEXES, dbt=Outcome(""), ours=Outcome(UNIQUE_ID_INDEX)),
    Difference(
        "index_declared_later",
        model(newer="id"),
        [TWO_ROWS, Step(model=INDEXED)],
        probe=INDEXES,
        dbt=Outcome(""),
        ours=Outcome(LABEL_INDEX),
    ),
    Difference(
        "index_no_longer_declared",
        INDEXED,
        [TWO_ROWS, Step(model=model(newer="id"), full_refresh=True)],
        probe=INDEXES,
        dbt=Outcome(""),
        ours=Outcome(LABEL_INDEX),
    ),
    Difference(
        "unlogged_declared_later",
        model(newer="id"),
        [TWO_ROWS, Step(model=model(newer="id", unlogged=True))],
        probe="select relpersistence from pg_class where oid = '$target'::regclass",
        dbt=Outcome("(p)"),
        ours=Outcome("(u)"),
    ),
    Difference(
        "unlogged_no_longer_declared",
        model(newer="id", unlogged=True),
        [TWO_ROWS, Step(model=model(newer="id"), full_refresh=True)],
        probe="select relpersistence from pg_class where oid = '$target'::regclass",
        dbt=Outcome("(p)"),
        ours=Outcome("(u)"),
    ),
    Difference(
        "privilege_not_named",
        model(newer="id", grants={"select": ["reader"]}),
        [TWO_ROWS, Step("grant select, insert on $target to writer")],
        probe=GRANTS,
        dbt=Outcome("(reader,SELECT)"),
        ours=Outcome("(reader,SELECT) (writer,INSERT)"),
    ),
]


def refused_option(name: str, error: str, **config: object) -> Difference:
    """dbt builds the model. We build nothing."""
    return Difference(name, model(**config), [TWO_ROWS], dbt=Outcome(BOTH_ROWS), ours=Outcome(None, error))


RELABEL = Step("update $source set label = 'c' where id = 2")

OPTIONS = [
    Difference(
        "default_materialization",
        SOURCE,
        [TWO_ROWS],
        KIND,
        dbt=Outcome("(v)"),
        ours=Outcome(None, "no option says how"),
    ),
    Difference(
        "default_strategy",
        model(unique_key="id"),
        [TWO_ROWS, Step(insert("(2, 'c')"))],
        dbt=Outcome("(1,a) (2,b) (2,c)"),
        ours=Outcome(BOTH_ROWS, CONFLICT),
    ),
    Difference(
        "merge_columns_without_strategy",
        model(unique_key="id", merge_exclude_columns=["label"]),
        [TWO_ROWS, RELABEL],
        dbt=Outcome("(1,a) (2,c)"),
        ours=Outcome(BOTH_ROWS),
    ),
    Difference(
        "empty_update_columns",
        model(merge_update_columns=[], **MERGE),
        [TWO_ROWS, RELABEL],
        dbt=Outcome("(1,a) (2,c)"),
        ours=Outcome(BOTH_ROWS),
    ),
    Difference(
        "custom_schema",
        model("select 1 as id", schema="marts"),
        [Step()],
        probe="select schemaname from pg_tables where tablename = '$name'",
        dbt=Outcome("(analytics_marts)"),
        ours=Outcome("(marts)"),
    ),
    refused_option("misspelt_option", "Did you mean 'unique_key'", uniqe_key="id"),
    refused_option("misspelt_value", "Did you mean 'sync_all_columns'", on_schema_change="sync_all_column"),
    refused_option("key_with_append", "unique_key cannot be used", incremental_strategy="append", unique_key="id"),
    refused_option("merge_without_key", "needs a unique_key", incremental_strategy="merge"),
    refused_option(
        "merge_columns_without_merge", "merge_update_columns cannot", merge_update_columns=["label"], **DELETE_INSERT
    ),
    refused_option("strategy_on_table", "incremental_strategy cannot be used", materialized="table", **MERGE),
    refused_option("indexes_on_view", "indexes cannot be used", materialized="view", indexes=[{"columns": ["id"]}]),
    refused_option("protected_table", "rebuilds it on every run", materialized="table", full_refresh=False),
    Difference(
        "target_name",
        model("select '{{ target.name }}'::text"),
        [Step()],
        dbt=Outcome("(local)"),
        ours=Outcome("(differential)"),
    ),
    Difference(
        "key_with_capitals",
        model(incremental_strategy="merge", unique_key="eventId"),
        [Step(create('"eventId" int, label text', "(1, 'a'), (2, 'b')")), Step("update $source set label = 'c'")],
        dbt=Outcome(BOTH_ROWS, "eventid does not exist"),
        ours=Outcome("(1,c) (2,c)"),
    ),
    Difference(
        "Model_With_Capitals",
        model(),
        [TWO_ROWS],
        probe="select tablename from pg_tables where schemaname = 'analytics' and tablename ilike '$name'",
        dbt=Outcome("(Model_With_Capitals)"),
        ours=Outcome("(model_with_capitals)"),
    ),
    Difference(
        "closing_semicolon", model(SOURCE + ";"), [TWO_ROWS], dbt=Outcome(None, "syntax error"), ours=Outcome(BOTH_ROWS)
    ),
]

CASES = [*CHECKPOINTS, *KEYS, *SCHEMA_CHANGES, *REBUILDS, *TABLE_OPTIONS, *OPTIONS]
