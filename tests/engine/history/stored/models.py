"""The models that wrote models_0_2.sql, each into the table of its name."""

SOURCE = """
    create table src as
    select n as id, n % 2 as part, timestamp '2020-01-01' + n * interval '1 day' as at, false as gone
    from generate_series(1, 5) n"""
KEYED = {"unique_key": "id", "checkpoint_column": "at"}
MODELS = {
    "merged": {**KEYED, "lookback": "1 hour", "deleted_column": "gone", "post_hook": "select 1"},
    "appended": {"checkpoint_column": "id"},
    "replaced": {**KEYED, "incremental_strategy": "delete+insert", "hard_deletes": "mark"},
    "self_filtered": {
        **KEYED,
        "sql": "select * from src {% if is_incremental() %} where at >= {{ checkpoint }} {% endif %}",
    },
    "dated": {
        **KEYED,
        "sql": "select 'é' as accent, *, '{{ ds }}' as day from src where src.at <= '{{ ds }}'::date + 2;",
    },
    "dated_in_cte": {**KEYED, "sql": "with due as (select * from src where at < '{{ ds }}') select * from due"},
    "dated_join": {
        **KEYED,
        "sql": "select a.* from src a join src b using (id) where a.at < '{{ ds }}' and b.part < '9'",
    },
    "constant_bounds": {
        **KEYED,
        "sql": """select a.*, generate_series(1, 1) as n, '{{ ds }}' as day from src a join src b using (id)
            where b.at < '2999-01-01' {% if is_incremental() %} and a.part < 5 {% endif %}""",
    },
    "batched": {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "year", "begin": "2020-01-01"},
    "snapshot": {"materialized": "snapshot", "unique_key": "id", "strategy": "timestamp", "updated_at": "at"},
}
