"""A year's backfill, one task a month. Each row notes which worker read it, and when."""

from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator, backfill_windows

# The sleep stands in for a heavy query, so that a window takes longer to load than its task takes to start.
SQL = """
    select id, at, amount, '{{ env_var("WORKER_NAME") }}'::text as worker, clock_timestamp() as read_at
    from events where case when id % 1000 = 0 then pg_sleep(0.05)::text = '' else true end
        and at >= '{{ model.batch.event_time_start }}' and at < '{{ model.batch.event_time_end }}'"""

with DAG("long_backfill"):
    IncrementalOperator.partial(
        task_id="events",
        conn_id="warehouse",
        target="loaded",
        sql=SQL,
        incremental_strategy="microbatch",
        event_time="at",
        batch_size="month",
        begin="2024-01-01",
    ).expand(backfill=backfill_windows("2024-01-01", "2025-01-01", "month"))
