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
        create table raw.customers as
            select n as customer_id, 'Peru' as country, now() as updated_at from generate_series(1, 2000) n;
        create table raw.orders as
            select customer_id as order_id, customer_id, 5 as amount, updated_at from raw.customers;
        create index on raw.customers (customer_id); create index on raw.orders (customer_id); analyze""")
    for command in code_blocks("README.md", "bash")[1].splitlines():
        if command.startswith("airflow"):
            db.execute("delete from raw.customers where customer_id = (select max(customer_id) from raw.customers)")
            shell(command)
            if "dags test" in command:
                known = db.value("select count(*) from raw.customers")
                expected = [("Peru", known, known * 5), (None, 2000 - known, (2000 - known) * 5)]
                assert db.rows("table analytics.revenue order by 1") == expected
    runs = db.rows("select mode, resume->>'method' from analytics._incremental_runs order by id")
    assert runs == [("create", "full"), ("incremental", "partial"), ("full_refresh", "full")]

    shell("airflow dags test copies")
    assert db.rows("select count(*) from analytics.orders union all select count(*) from analytics.customers") == [
        (2000,),
        (1996,),
    ]
