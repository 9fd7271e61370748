"""Tasks that fail, each with a retry to spare, and tasks that put secrets into their SQL."""

from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator

FAIL_ONCE = """do $$ begin
    if {{ ti.try_number }} = 1 then raise serialization_failure; end if;
end $$"""
SECRETS = "length('{{ conn.failures.password }}') + length('{{ var.value.api_secret }}')"

MODELS = {
    "bad_sql": {"sql": "select 1 as id,\n  nonsense as name"},
    "bad_template": {"sql": "select {{ nonsense }}"},
    "no_logical_date": {"sql": "select '{{ ds }}' as day"},
    "no_variable": {"sql": "select '{{ var.value.nonsense }}' as setting"},
    "no_file": {"sql": "nowhere.sql"},
    "no_connection": {"sql": "select 1 as id", "conn_id": "nowhere"},
    "wrong_password": {"sql": "select 1 as id", "conn_id": "wrong_password"},
    "passing": {"sql": "select 1 as id", "pre_hook": FAIL_ONCE},
    "secret": {"sql": f"select {SECRETS} as size", "vars": {"dsn": "password={{ conn.failures.password }}"}},
    "secret_in_error": {"sql": f"select {SECRETS} + nonsense as size"},
}

with DAG("failures", default_args={"conn_id": "failures", "retries": 1, "retry_delay": 0}):
    for name, arguments in MODELS.items():
        IncrementalOperator(task_id=name, target=name, incremental_strategy="append", **arguments)
