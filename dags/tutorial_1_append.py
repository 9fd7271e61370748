"""Appends new events to `analytics.events`. The model is in `sql/events.sql`.

Each run adds two events to the source and loads only those, under a new `batch_timestamp`. A column added to
`tracking.events` arrives with the next `full_refresh`.
"""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator

TRACK_EVENTS = """
create schema if not exists tracking;
create table if not exists tracking.events (
    eventId integer generated always as identity,
    name text,
    date date default current_date,
    dateTime timestamptz default now()
);
insert into tracking.events (name) values ('page_view'), ('click');
"""

with DAG("tutorial_1_append", schedule=None, max_active_runs=1, default_args={"conn_id": "warehouse"}, doc_md=__doc__):
    track_events = SQLExecuteQueryOperator(task_id="track_events", sql=TRACK_EVENTS)
    events = IncrementalOperator(task_id="events", target="analytics.events", sql="sql/events.sql")

    track_events >> events
