"""The README's first DAG and commands, and the recipes' DAG, run as printed."""

import os
import subprocess
import sysconfig

from harness.airflow_server import variables_without_airflow

from tests.support.docs import code_blocks


def test_from_nothing_to_an_incremental_table(db, tmp_path):
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/shop.py").write_text(code_blocks("README.md", "python")[0])
    (tmp_path / "dags/copies.py").write_text(code_blocks("docs/recipes.md", "python")[0])
    variables = variables_without_airflow() | {
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW_CONN_WAREHOUSE": db.url,
    }

    def shell(command):
        finished = subprocess.run(command, shell=True, env=variables, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout + finished.stderr

    db.execute("""create schema raw;
        create table raw.orders (order_id serial, updated_at timestamptz default now());
        create table raw.customers as select 1 as customer_id, now() as updated_at""")
    for command in code_blocks("README.md", "bash")[1].splitlines():
        if command.startswith("airflow"):
            db.execute("insert into raw.orders default values")
            shell(command)
    runs = db.rows("select mode, rows_inserted from analytics._incremental_runs order by id")
    assert runs == [("create", 2), ("incremental", 1), ("full_refresh", 4)]

    db.execute("insert into raw.orders default values")
    shell("airflow dags test copies")
    assert db.rows("select count(*) from analytics.orders union all select count(*) from analytics.customers") == [
        (5,),
        (1,),
    ]
