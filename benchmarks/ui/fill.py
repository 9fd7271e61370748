"""Multiplies the rows that one real run of `load_0` left, in the history and in Airflow's own tables."""

from contextlib import closing
from itertools import product

import psycopg2

DAG = "'load_' || dag"
RUN = "'copy_' || run"
INSTANCE = "md5(concat_ws(' ', dag, run, {task_id}))::uuid"
# Airflow keeps the rendered fields of this many runs.
RENDERED_RUNS = 30
# For the graph: 1.5 kB of SQL that reads a source, the table before it in its DAG, and one of another DAG.
QUERY = """format('select %s from raw.source_%s a join load_%s_table_%s b using (id) join load_%s_%s c using (id)',
    repeat('coalesce(a.amount, 0) + b.amount * c.rate as total, ', 28) || 'id',
    dag, dag, greatest(right(task_id, 1)::int - 1, 0), dag / 2, task_id)"""


def history(url: str, dags: int, runs: int) -> None:
    fails = "(run + dag) % 100 = 0"
    changes = {
        "id": None,
        "attempt": "gen_random_uuid()",
        "target": f"{DAG} || '_' || task_id",
        "dag_id": DAG,
        "run_id": RUN,
        "status": f"case when {fails} then 'failed' else 'success' end",
        "error": f"case when {fails} then 'canceling statement due to statement timeout' end",
        "mode": "'incremental'",
        "finished_at": f"now() - ({runs} - run) * interval '1 hour' - random() * interval '20 minutes'",
        "duration": "1 + random()",
        "compiled_sql": f"case when run > {runs} - 2 then {QUERY} else compiled_sql end",
    }
    _copy(url, "_incremental_runs", "true", changes, dags, range(1, runs + 1))
    with closing(psycopg2.connect(url)) as connection, connection, connection.cursor() as cursor:
        for dag, table in product(range(1, dags), range(10)):
            cursor.execute(f"create table load_{dag}_table_{table} (like load_0_table_0)")


def metadata(url: str, dags: int, runs: int) -> None:
    every, moment = range(1, runs + 1), f"now() - ({runs} - run) * interval '1 hour'"
    ours, names = "dag_id = 'load_0' and run_id not like 'copy%'", {"dag_id": DAG, "run_id": RUN}
    _copy(url, "dag_run", ours, {"id": None, **names, "logical_date": "null", "run_after": moment}, dags, every)
    instance = {"id": INSTANCE.format(task_id="task_id"), **names, "end_date": moment}
    _copy(url, "task_instance", ours, instance, dags, every)
    task_id = "(select task_id from task_instance where id = task_instance_id)"
    owned = {"id": "gen_random_uuid()", "task_instance_id": INSTANCE.format(task_id=task_id)}
    is_owned = f"task_instance_id in (select id from task_instance where {ours})"
    result = {"value": f"replace(value::text, 'load_0', {DAG})::jsonb"}
    _copy(url, "xcom_v2", f"{is_owned} and key = 'return_value'", owned | result, dags, every)
    rendered = {"rendered_fields": f"replace(rendered_fields::text, 'load_0', {DAG})::json"}
    _copy(url, "rtif_v2", is_owned, owned | rendered, dags, every[-RENDERED_RUNS:])


def _copy(url: str, table: str, originals: str, changes: dict[str, str | None], dags: int, runs: range) -> None:
    """`changes` gives the SQL for a column of the copy, or None for its default."""
    with closing(psycopg2.connect(url)) as connection, connection.cursor() as cursor:
        connection.autocommit = True
        cursor.execute(f"create temporary table original as select * from {table} where {originals}")
        cursor.execute("select * from original")
        kept = {column.name: f'"{column.name}"' for column in cursor.description}
        values = {f'"{name}"': value for name, value in (kept | changes).items() if value}
        cursor.execute("set session_replication_role = replica")  # Skips the checks of foreign keys.
        cursor.execute(f"""
            insert into {table} ({", ".join(values)}) select {", ".join(values.values())}
            from generate_series({runs[0]}, {runs[-1]}) run, generate_series(0, {dags - 1}) dag, original
            order by run""")
        cursor.execute(f"vacuum analyze {table}")
