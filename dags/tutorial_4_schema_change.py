"""Loads `analytics.page_views` from a source that gains `user_agent` on the second run.

Pick `on_schema_change` in the Trigger form. `ignore` leaves the column out. `fail` stops the DAG at the schema check.
`append_new_columns` and `sync_all_columns` add it, with NULL in the old rows. Drop `web.page_views` and
`analytics.page_views` to start over.
"""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, Param

from airflow_incremental import IncrementalOperator, SchemaDiffOperator

TRACK_PAGE_VIEWS = """
create schema if not exists web;
-- On the first run there is no table to alter yet.
alter table if exists web.page_views add column if not exists user_agent text default 'Firefox';
create table if not exists web.page_views ("eventId" integer generated always as identity, page text);
insert into web.page_views (page) values ('/home'), ('/pricing');
"""

PAGE_VIEWS = """
{{ config(
    materialized='incremental',
    unique_key='eventId',
    incremental_strategy='merge',
    on_schema_change=params.on_schema_change
) }}

select * from {{ source('web', 'page_views') }}
{% if is_incremental() %} where "eventId" > (select max("eventId") from {{ this }}) {% endif %}
"""

MODES = ["ignore", "fail", "append_new_columns", "sync_all_columns"]

with DAG(
    "tutorial_4_schema_change",
    schedule=None,
    max_active_runs=1,
    params={"on_schema_change": Param("append_new_columns", type="string", enum=MODES)},
    default_args={"conn_id": "warehouse"},
    doc_md=__doc__,
):
    track_page_views = SQLExecuteQueryOperator(task_id="track_page_views", sql=TRACK_PAGE_VIEWS)
    page_views = IncrementalOperator(task_id="page_views", target="analytics.page_views", sql=PAGE_VIEWS)
    page_views_schema = SchemaDiffOperator(task_id="page_views_schema", model=page_views)

    track_page_views >> page_views_schema >> page_views
