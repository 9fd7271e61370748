"""The ways in which a DAG can hand a model its SQL and its options."""

from airflow.sdk import DAG, Param, TaskGroup, task, task_group

from airflow_incremental import IncrementalOperator, SchemaDiffOperator

PARAMS = {"region": Param(type="string")}
DEFAULTS = {"conn_id": "templating", "schema": "dev", "materialized": "incremental"}

with DAG("templating", default_args=DEFAULTS, params=PARAMS):
    with TaskGroup("shop", default_args={"unique_key": "id", "on_schema_change": "append_new_columns"}):
        IncrementalOperator(
            task_id="orders",
            target="orders",
            sql="select * from {{ source('raw', 'orders') }} where {{ is_incremental() }}",
            checkpoint_column="id",
        )

    IncrementalOperator(
        task_id="context",
        target="context_{{ params.region }}",
        sql="""select '{{ ds }}' as ds, '{{ params.region }}' as param, '{{ var.value.colour }}' as airflow_variable,
            '{{ var("colour") }}' as dbt_variable, '{{ this.identifier }}' as this,
            '{{ run_started_at }}'::timestamptz as started""",
        vars={"colour": "blue on {{ ds }}"},
    )

    IncrementalOperator.partial(task_id="from_file", sql="sql/events.sql").expand(target=["events_a", "events_b"])

    @task
    def list_models():
        return [
            {"target": "listed_a", "sql": "select 1 as id, '{{ this.identifier }}' as name", "unique_key": "id"},
            {"target": "listed_b", "sql": "select 2 as id, '{{ this.identifier }}' as name", "materialized": "view"},
        ]

    IncrementalOperator.partial(task_id="listed").expand_kwargs(list_models())

    @task_group
    def guarded(table, sql, key):
        model = IncrementalOperator(task_id="model", target=table, sql=sql, unique_key=key)
        SchemaDiffOperator(task_id="guard", model=model) >> model

    guarded.expand_kwargs(
        [
            {"table": "narrow", "sql": "select 1 as id, 'y' as note", "key": None},
            {"table": "wide", "sql": "select 1 as id, '{{ params.region }}' as note", "key": "id"},
        ]
    )

with DAG("native", render_template_as_native_obj=True, params={"ids": [1, 2], "rebuild": False}):
    IncrementalOperator(
        task_id="numbers",
        conn_id="warehouse",
        target="numbers",
        incremental_strategy="append",
        sql="select unnest(array[{{ var('ids') | join(', ') }}]) as id",
        vars={"ids": "{{ params.ids }}"},
        full_refresh="{{ params.rebuild }}",
    )
