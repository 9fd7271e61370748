"""Models on which both tools must agree."""

from benchmarks.engine.differential.case import INDEXES, SOURCE, Case, Step, create, insert, model, retype

ORDERS = Step(
    create(
        "id int, region text, amount numeric(10,2), version int",
        "(1, 'north', 10.50, 1), (2, 'south', 20, 2), (3, 'north', null, 3)",
    )
)
CHANGE = "update $source set amount = 25, region = 'east', version = 4 where id = 2;" + insert("(4, 'west', 40, 5)")
# New and changed rows, no change, a row that leaves, then a rebuild and a run after it.
HISTORY = [
    ORDERS,
    Step(CHANGE),
    Step(),
    Step("delete from $source where id = 1; update $source set amount = null, version = 6 where id = 4"),
    Step(full_refresh=True),
    Step("update $source set amount = 30, version = 7 where id = 3;" + insert("(5, 'north', 50, 8)")),
]
ADD_COLUMN = "alter table $source add note varchar(20) default 'none';" + CHANGE
DROP_COLUMN = "alter table $source drop region; update $source set amount = 11, version = 9 where id = 1"
OUT_OF_SYNC = ("out of sync", "on_schema_change")


def keyed(strategy: str = "merge", unique_key: object = "id", **config: object) -> str:
    return model(newer="version", incremental_strategy=strategy, unique_key=unique_key, **config)


def two_phase(first: str, later: str, **config: object) -> str:
    query = "{% if not is_incremental() %}\n" + first + "\n{% else %}\n" + later + "\n{% endif %}"
    return model(query, incremental_strategy="merge", unique_key="order_id", **config)


STRATEGIES = [
    Case("append", model(newer="version"), HISTORY),
    Case("append_unfiltered", model(incremental_strategy="append"), HISTORY),
    Case("merge", keyed(), HISTORY),
    Case("merge_unfiltered", model(incremental_strategy="merge", unique_key="id"), HISTORY),
    Case("delete_insert", keyed("delete+insert"), HISTORY),
    Case("key_without_strategy", model(newer="version", unique_key="id"), HISTORY),
    Case("merge_composite_key", keyed(unique_key=["id", "region"]), HISTORY),
    Case("delete_insert_composite_key", keyed("delete+insert", ["id", "region"]), HISTORY),
    Case("delete_insert_shared_key", keyed("delete+insert", "region"), HISTORY),
    Case("merge_update_columns", keyed(merge_update_columns=["amount", "version"]), HISTORY),
    Case("merge_exclude_columns", keyed(merge_exclude_columns=["region"]), HISTORY),
    Case("merge_predicates", keyed(incremental_predicates=["DBT_INTERNAL_DEST.id > 1"]), HISTORY),
    Case(
        "delete_insert_predicates",
        keyed("delete+insert", incremental_predicates=["DBT_INTERNAL_DEST.version > 2", "region <> 'west'"]),
        HISTORY,
    ),
    Case(
        "delete_insert_bare_predicate",
        keyed("delete+insert", incremental_predicates=["region = 'south'"]),
        HISTORY[:2],
    ),
    Case("key_list_in_a_string", keyed("delete+insert", "id, region"), HISTORY[:3]),
    Case("old_name_for_predicates", keyed("delete+insert", predicates=["region = 'south'"]), HISTORY[:2]),
    Case("filter_by_hand_misses_a_tie", keyed(), [ORDERS, Step(insert("(4, 'west', 40, 3), (5, 'west', 50, 4)"))]),
    Case(
        "many_types",
        keyed(),
        [
            Step(
                "create type raw.mood as enum ('low', 'high'); create domain raw.positive as int check (value > 0);"
                + create(
                    "id bigint, version timestamptz, doc json, tags text[], place point, mood raw.mood, "
                    'size raw.positive, ratio float8, bytes bytea, code char(3), "Order by" text collate "POSIX"',
                    """(9007199254740993, '2024-01-01 00:00:00.000001+03', '{"b": 1,  "a": 2}', '{a,NULL}', '(1,2)',
                    'low', 1, 0.1, '\\x00ff', 'a', '100% Привет :x')""",
                )
            ),
            Step(
                "update $source set version = version + '1 microsecond', doc = '[]', ratio = 'NaN', mood = 'high';"
                + insert("(9007199254740992, '2024-02-01')")
            ),
        ],
    ),
]

SCHEMA_CHANGES = [
    Case("ignore_new_column", keyed(), [ORDERS, Step(ADD_COLUMN), Step(full_refresh=True)]),
    Case("ignore_lost_column", keyed(), [ORDERS, Step(DROP_COLUMN, fails=("region does not exist", "region"))]),
    Case("ignore_narrower_type", keyed(), [ORDERS, Step(retype("id", "smallint") + CHANGE)]),
    Case("fail_no_change", keyed(on_schema_change="fail"), HISTORY),
    Case(
        "fail_new_column",
        keyed(on_schema_change="fail"),
        [ORDERS, Step(ADD_COLUMN, fails=OUT_OF_SYNC), Step(full_refresh=True)],
    ),
    Case("fail_lost_column", keyed(on_schema_change="fail"), [ORDERS, Step(DROP_COLUMN, fails=OUT_OF_SYNC)]),
    Case(
        "fail_new_type",
        keyed(on_schema_change="fail"),
        [ORDERS, Step(retype("version", "bigint") + CHANGE, fails=OUT_OF_SYNC)],
    ),
    *(
        Case(
            f"{mode}_{strategy.replace('+', '_')}",
            keyed(strategy, None if strategy == "append" else "id", on_schema_change=mode),
            [ORDERS, Step(ADD_COLUMN), Step(DROP_COLUMN), Step(full_refresh=True)],
        )
        for mode in ("append_new_columns", "sync_all_columns")
        for strategy in ("append", "merge", "delete+insert")
    ),
    Case(
        "sync_all_columns_new_type",
        keyed(on_schema_change="sync_all_columns"),
        [ORDERS, Step(retype("version", "bigint") + insert("(4, 'west', 40, 5000000000)"))],
    ),
    Case(
        "view_on_dropped_column",
        keyed(on_schema_change="sync_all_columns"),
        [
            ORDERS,
            Step(
                "create view analytics.${name}_report as select region from $target;" + DROP_COLUMN,
                fails=("other objects depend on it", "reads it"),
            ),
        ],
    ),
    Case(
        "longer_varchar",
        keyed(),
        [
            Step(create("id int, version int, code varchar(3)", "(1, 1, 'abc')")),
            Step(retype("code", "varchar(6)") + insert("(2, 2, 'abcdef')")),
        ],
    ),
]

MATERIALIZATIONS = [
    Case("plain_table", model(materialized="table"), HISTORY),
    Case("plain_view", model(materialized="view"), HISTORY),
    Case("table_new_columns", model(materialized="table"), [ORDERS, Step(ADD_COLUMN), Step(DROP_COLUMN)]),
    Case(
        "view_new_columns",
        model(materialized="view"),
        [ORDERS, Step(ADD_COLUMN), Step(model=model("select amount, id from $source", materialized="view"))],
    ),
    Case(
        "changing_materialization",
        model(materialized="view"),
        [
            ORDERS,
            Step(model=model(materialized="table")),
            Step(CHANGE, model=keyed()),
            Step(model=model(materialized="view")),
            Step(model=keyed()),
        ],
    ),
    Case("protected_from_rebuild", keyed(full_refresh=False), HISTORY),
    Case("always_rebuilt", keyed(full_refresh=True), HISTORY),
    Case(
        "view_of_a_ref",
        model("select region, sum(amount) from {{ ref('${name}_upstream') }} group by 1", materialized="view"),
        HISTORY,
        upstream=keyed(),
    ),
    Case(
        "jinja",
        model(
            """{% set regions = ['north'] %} {% do regions.append('south') %}
            select id, '{{ this.schema }}.{{ this.identifier }} {{ target.schema }} {{ target.type }}'::text as home,
                {% for region in regions %} region = '{{ region }}' as is_{{ region }}, {% endfor %}
                amount * {{ var('rate', 2) }} as price, '{{ env_var("NEVER_SET_ANYWHERE", "unset") }}'::text as setting,
                {{ is_incremental() }} as was_incremental
            from $source -- a closing comment""",
            unique_key="id",
            tags=["daily"],
            meta={"owner": "shop"},
        ),
        HISTORY,
    ),
]


def note(word: str) -> str:
    return f"insert into raw.${{name}}_log (note) values ('{word} " + "{{ this.identifier }} {{ is_incremental() }}')"


WITH_LOG = Step(ORDERS.sql + "create table raw.${name}_log (position serial, note text)")
DECLARED_INDEXES = [{"columns": ["id"], "unique": True}, {"columns": ["region"], "type": "hash"}]

TABLE_OPTIONS = [
    Case(
        "hooks",
        keyed(
            pre_hook=[note("first"), note("second")],
            post_hook=[note("last"), "insert into raw.${name}_log (note) select count(*) from {{ this }}"],
        ),
        [WITH_LOG, *HISTORY[1:]],
        probe="select * from raw.${name}_log",
    ),
    Case("hook_outside_transaction", keyed(post_hook={"sql": "vacuum {{ this }}", "transaction": False}), HISTORY),
    Case(
        "hook_that_deletes",
        keyed(pre_hook="{% if is_incremental() %} delete from {{ this }} where amount is null {% endif %}"),
        HISTORY,
    ),
    Case(
        "hook_that_fails",
        keyed(),
        [ORDERS, Step(CHANGE, model=keyed(post_hook="select 1 / 0"), fails=("division by zero", "division by zero"))],
    ),
    Case(
        "hook_adds_constraint",
        model(materialized="table", post_hook="alter table {{ this }} add primary key (id)"),
        HISTORY[:3],
        probe=INDEXES,
    ),
    Case(
        "hook_adds_unnamed_index",
        model(materialized="table", post_hook="create index on {{ this }} (id)"),
        HISTORY[:3],
        probe=INDEXES,
    ),
    Case("indexes", keyed(indexes=DECLARED_INDEXES), HISTORY, probe=INDEXES),
    Case(
        "indexes_on_table",
        model(materialized="table", indexes=[{"columns": ["region", "version desc"]}, {"columns": ["lower(region)"]}]),
        HISTORY,
        probe=INDEXES,
    ),
    Case(
        "grants",
        keyed(grants={"select": ["reader", "writer"], "insert": ["writer"]}),
        [*HISTORY[:2], Step(model=keyed(grants={"select": ["reader"], "insert": []})), Step(full_refresh=True)],
    ),
    Case("grants_on_view", model(materialized="view", grants={"select": ["reader"]}), HISTORY[:2]),
    Case("unlogged", keyed(unlogged=True), HISTORY),
    Case("unlogged_table", model(materialized="table", unlogged=True), HISTORY[:2]),
]

EVENTS = Step(
    create(
        "eventId int, date date, dateTime timestamp",
        "(1, '2025-02-28', '2025-02-28 23:00'), (2, '2025-03-01', '2025-03-01 08:00')",
    )
)
NEW_EVENT = insert("(3, '2025-03-02', '2025-03-02 09:00')")


def stamped_events(clock: str) -> str:
    return model(
        SOURCE.replace("*", f"*, {clock} as batch_timestamp")
        + """ where date >= '2025-03-01'
        {% if is_incremental() %} and dateTime > (select max(dateTime) from {{ this }}) {% endif %}"""
    )


TUTORIAL = [
    Case(
        "tutorial_append",
        stamped_events("CURRENT_TIMESTAMP()"),
        [
            Step(EVENTS.sql, fails=("syntax error", "drop the parentheses")),
            Step(model=stamped_events("CURRENT_TIMESTAMP")),
            Step(NEW_EVENT),
            Step(),
            Step(full_refresh=True),
        ],
    ),
    Case(
        "tutorial_schema_change",
        model(
            newer="dateTime", unique_key="eventId", incremental_strategy="merge", on_schema_change="append_new_columns"
        ),
        [
            EVENTS,
            Step("alter table $source add user_agent text default 'curl', add payment_method text;" + NEW_EVENT),
            Step(full_refresh=True),
        ],
    ),
    Case(
        "tutorial_merge",
        two_phase(
            "select 1 as order_id, 'Alice' as customer union all select 2, 'Bob'",
            "select 2 as order_id, 'Charlie' as customer union all select 3, 'Diana'",
        ),
        [Step(), Step(), Step()],
    ),
    Case(
        "tutorial_merge_update_columns",
        two_phase(
            "select 1 as order_id, 50.00 as amount, '2024-01-01' as order_date union all select 2, 70.00, '2024-01-01'",
            "select 2 as order_id, 75.00 as amount, '2024-01-05' as order_date union all select 3, 60.00, '2024-01-03'",
            merge_update_columns=["amount"],
        ),
        [Step(), Step(), Step()],
    ),
]

CASES = [*STRATEGIES, *SCHEMA_CHANGES, *MATERIALIZATIONS, *TABLE_OPTIONS, *TUTORIAL]
