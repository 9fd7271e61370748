"""The operators under a running Airflow. A task takes seconds, so several tests look at each DAG run."""

import json
import re
from datetime import datetime
from urllib.parse import urlsplit

import pytest
from harness.airflow_api import DagRun
from harness.waiting import wait_for

API_SECRET = "variable-that-must-stay-hidden"


def task_instances(run):
    return run.api.get(f"{run.path}/taskInstances")["task_instances"]


def rendered_templates(run, task):
    def fields():
        return run.api.get(f"{run.path}/taskInstances/{task}")["rendered_fields"]

    # A task stores them only after it has reported its state.
    wait_for(f"the compiled SQL of {task}", lambda: fields().get("compiled_sql"))
    return fields()


def outcomes(run):
    """Task id to its state and the number of tries that it took."""
    return {instance["task_id"]: (instance["state"], instance["try_number"]) for instance in task_instances(run)}


def errors_logged(run, task_id):
    entries = run.api.get(f"{run.path}/taskInstances/{task_id}/logs/1")["content"]
    return [error["exc_value"] for entry in entries for error in entry.get("error_detail") or []]


def clear(*runs):
    for run in runs:
        run.api.request("POST", f"{run.path}/clear", {"dry_run": False})
    assert {run.wait() for run in runs} == {"success"}


def create_stale(db, *tables):
    for table in tables:
        db.execute(f"create table {table} as select 'stale' as run_id, false as appended")


def is_rebuilt(db, table):
    return "stale" not in db.column(f"select run_id from {table}")


class TestTemplating:
    @pytest.fixture(scope="class")
    @classmethod
    def db(cls, server):
        with server.database() as database:
            database.execute("""
                create schema raw; create schema tracking; create schema dev;
                create table raw.orders as select id, 'new' as status, 5 as amount from generate_series(1, 3) id;
                create table dev.orders as select 1 as id, 'old' as status;
                create table tracking.events as select now()::date as date, now() as datetime;
                create table dev.narrow as select 1 as id;
                create table dev.wide as select 1 as id, 'x' as note""")
            yield database

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, airflow_server, db):
        api = airflow_server.api
        api.set_postgres_connection("templating", db.url)
        api.request("POST", "/variables", {"key": "colour", "value": "red"})
        body = {"logical_date": "2024-03-05T00:00:00Z", "conf": {"region": "south"}}
        run_id = api.request("POST", "/dags/templating/dagRuns", body)["dag_run_id"]
        run = DagRun(api, f"/dags/templating/dagRuns/{run_id}")
        run.wait()
        return run

    def test_every_task_succeeds(self, run):
        assert {instance["state"] for instance in task_instances(run)} == {"success"}

    def test_default_args_of_the_dag_and_of_the_group_apply(self, run, db):
        assert db.rows("select * from dev.orders order by id") == [(1, "new", 5), (2, "new", 5), (3, "new", 5)]

    def test_airflow_s_context_stands_beside_dbt_s(self, run, db):
        *values, started = db.rows("select * from dev.context_south")[0]
        assert values == ["2024-03-05", "south", "red", "blue on 2024-03-05", "context_south"]
        assert started == datetime.fromisoformat(run.api.get(run.path)["start_date"].replace("Z", "+00:00"))

    def test_a_mapped_task_reads_a_file_and_default_args(self, run, db):
        assert db.value("select count(*) from dev.events_a") == db.value("select count(*) from dev.events_b") == 1
        recorded = "select target, map_index from dev._incremental_runs where task_id = 'from_file' order by 1"
        assert db.rows(recorded) == [("events_a", 0), ("events_b", 1)]

    def test_models_can_come_from_another_task(self, run, db):
        assert db.rows("table dev.listed_a union all table dev.listed_b") == [(1, "listed_a"), (2, "listed_b")]
        assert db.value("select relkind from pg_class where relname = 'listed_b'") == "v"

    def test_a_guard_in_a_mapped_group_checks_its_own_model(self, run, db):
        xcom = f"{run.path}/taskInstances/guarded.guard/xcomEntries/return_value"
        diffs = [run.api.get(f"{xcom}?map_index={index}")["value"] for index in (0, 1)]
        assert [(diff["target"], diff["added"]) for diff in diffs] == [("dev.narrow", ["note"]), ("dev.wide", [])]
        assert (db.rows("table dev.narrow"), db.rows("table dev.wide")) == ([(1,), (1,)], [(1, "south")])

    def test_the_xcom_equals_the_history_row(self, run, db):
        xcom = run.result("shop.orders")
        row = db.value("select to_json(r) from dev._incremental_runs r where task_id = 'shop.orders'")
        assert (xcom["rows_read"], xcom["rows_inserted"], xcom["rows_updated"]) == (3, 2, 1)
        # The table is kept in the target's schema, and holds checkpoints of every type as text.
        checkpoint = row["checkpoint_after"] and int(row["checkpoint_after"])
        stored = {**row, "target": f"dev.{row['target']}", "checkpoint_after": checkpoint}
        stored |= {"method": None, "source_changes": {}, "freshness": None}
        assert xcom == {name: stored[name] for name in xcom}
        assert run.path == f"/dags/{row['dag_id']}/dagRuns/{row['run_id']}"

    def test_the_log_reads_like_a_report(self, run):
        report = [
            r"dev\.orders: incremental run, because the target has rows; all rows are read, because no checkpoint .*",
            r"Strategy: merge, by id",
            r"Checkpoint before: none; reading everything, because .+",
            r"::group::Compiled SQL",
            r'select \* from "raw"\."orders" where True',
            r"::endgroup::",
            r"Schema change: column amount \(integer\) is new in the query: added to the table",
            r"Rows: 3 read, 2 inserted, 1 updated, 0 deleted, 0 unchanged",
            # Another task's transaction can hold the checkpoint back.
            r"Checkpoint after: \w+",
            r"Committed\. Time: .+",
        ]
        log = re.sub(r"The checkpoint is held back.*\n", "", run.log("shop.orders"))
        assert re.search("\n".join(report), log), log

    def test_rendered_templates_show_the_compiled_sql(self, run):
        assert rendered_templates(run, "shop.orders")["compiled_sql"] == 'select * from "raw"."orders" where True'
        assert rendered_templates(run, "listed/1")["compiled_sql"] == "select 2 as id, 'listed_b' as name"


def test_native_rendering(airflow, db):
    db.execute("create table numbers as select 0 as id")
    assert airflow.run("native", {"ids": [10, 20], "rebuild": True}).result("numbers")["mode"] == "full_refresh"
    assert db.column("select id from numbers order by 1") == [10, 20]


def test_only_listed_models_are_rebuilt_and_never_a_protected_one(airflow, db):
    tables = ("orders", "customers", "totals", "ledger")
    create_stale(db, *tables)
    run = airflow.run("rebuilds", {"full_refresh": True, "full_refresh_models": ["orders+"]})
    assert [table for table in tables if is_rebuilt(db, table)] == ["orders", "totals"]
    assert "incremental run, because allow_full_refresh is false" in run.log("marts.ledger")


@pytest.mark.parametrize(
    ("conf", "expected"),
    [
        ({"full_refresh_models": ["ordrs+"]}, "'ordrs', which is not an incremental task.* Did you mean 'orders'"),
        ({"full-refresh": True}, "the key 'full-refresh', which does nothing. Did you mean 'full_refresh'"),
    ],
)
def test_a_misspelt_request_to_rebuild_fails_the_run(airflow, db, conf, expected):
    run = airflow.trigger("rebuilds", conf)
    assert run.wait() == "failed"
    assert outcomes(run)["orders"] == outcomes(run)["customers"] == ("failed", 1)
    after_the_traceback = run.log("orders").rpartition("PermanentError")[2].partition("::endgroup::\n")[2]
    assert re.search(expected, " ".join(after_the_traceback.splitlines()))
    assert db.tables() == []


def test_retries_and_clears_neither_rebuild_nor_append_twice(airflow, db):
    create_stale(db, "appended", "rebuilt")
    run = airflow.run("retried")
    assert outcomes(run) == {"appended": ("success", 2), "rebuilt": ("success", 2)}
    db.execute("insert into rebuilt values ('later', true)")
    clear(run)

    assert db.column("select appended from appended order by 1") == [False, True]
    assert db.value("select count(*) from rebuilt where run_id = 'later'") == 1
    history = "select mode, rows_inserted from _incremental_runs where target = %s order by try_number"
    assert db.rows(history, ["appended"]) == [("incremental", 1), ("incremental", 0), ("incremental", 0)]
    assert db.rows(history, ["rebuilt"]) == [("full_refresh", 1), ("incremental", 0), ("incremental", 0)]


def test_a_backfill_rebuilds_once_and_appends_each_date_once(airflow, db):
    create_stale(db, "days")
    dates = {"from_date": "2024-01-01T00:00:00Z", "to_date": "2024-01-03T00:00:00Z"}
    airflow.request("POST", "/backfills", {"dag_id": "backfilled", **dates, "dag_run_conf": {"full_refresh": True}})
    run_ids = sorted(run["dag_run_id"] for run in airflow.get("/dags/backfilled/dagRuns")["dag_runs"])
    runs = [DagRun(airflow, f"/dags/backfilled/dagRuns/{run_id}") for run_id in run_ids]
    assert [run.wait() for run in runs] == ["success"] * 3
    assert db.column("select run_id from days order by 1") == run_ids
    assert db.column("select appended from days order by 1") == [False, True, True]

    clear(*runs)
    assert db.value("select count(*) from _incremental_runs") == 6
    assert db.column("select run_id from days order by 1") == run_ids
    assert db.value("select count(*) from _incremental_runs where mode = 'full_refresh'") == 1


def test_guards(airflow, db):
    db.execute("create table source as select 1 as id; create table lenient as table source")
    db.execute("create table strict as table source")
    run = airflow.trigger("guards")
    run.wait()
    assert outcomes(run) == {
        "source": ("success", 1),
        "branch": ("success", 1),
        "lenient_by_default": ("success", 1),
        "lenient_on_added": ("failed", 1),
        "lenient": ("upstream_failed", 0),
        "strict_by_default": ("failed", 1),
        "strict_on_removed": ("success", 1),
        "strict": ("upstream_failed", 0),
        "unbuilt_on_added": ("success", 1),
        "unbuilt": ("success", 1),
    }
    # Only a guard that ran after `source` can have seen the column.
    for guard in ("lenient_by_default", "lenient_on_added", "strict_by_default", "strict_on_removed"):
        assert run.result(guard)["added"] == ["n"]
    [error] = errors_logged(run, "lenient_on_added")
    assert error.startswith("lenient: column n (integer) is new in the query (fail_on=['added'])")
    assert "the target does not exist yet" in run.log("unbuilt_on_added")
    assert db.rows("table lenient") == db.rows("table strict") == [(1,)]

    rebuilding = airflow.run("guards", {"full_refresh": True})
    assert rebuilding.result("lenient_on_added")["added"] == ["n"]
    assert db.rows("table lenient") == db.rows("table strict") == [(2, 3)]


class TestFailures:
    WRONG_PASSWORD = "wrong-and-still-a-secret"

    @pytest.fixture(scope="class")
    @classmethod
    def db(cls, server):
        with server.database() as database:
            yield database

    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, db):
        role = db.create_role(f"owner_of_{db.value('select current_database()')}")
        db.execute(f"grant all on schema public to {role}")
        return db.url_as(role)

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, airflow_server, url):
        api = airflow_server.api
        api.set_postgres_connection("failures", url)
        api.set_postgres_connection("wrong_password", url.replace(urlsplit(url).password, cls.WRONG_PASSWORD))
        api.request("POST", "/variables", {"key": "api_secret", "value": API_SECRET})
        run = api.trigger("failures")
        run.wait()
        return run

    @pytest.mark.parametrize(
        ("task_id", "expected"),
        [
            ("bad_sql", 'column "nonsense" does not exist.*line 2 of the query'),
            ("bad_template", "line 1 of the query: 'nonsense' is undefined"),
            ("no_logical_date", "Only a DAG run with a logical date has it"),
            ("no_file", "the file nowhere.sql was not found"),
        ],
    )
    def test_what_a_retry_cannot_cure_fails_at_once_with_one_message(self, run, task_id, expected):
        assert outcomes(run)[task_id] == ("failed", 1)
        [error] = errors_logged(run, task_id)
        assert re.match(f"{task_id}: .*{expected}", error, re.DOTALL), error

    def test_a_passing_error_is_retried(self, run, db):
        assert outcomes(run)["passing"] == ("success", 2)
        history = "select try_number, status from _incremental_runs where target = 'passing' order by id"
        assert db.rows(history) == [(1, "failed"), (2, "success")]

    @pytest.mark.parametrize(
        ("task_id", "expected"),
        [
            ("wrong_password", "cannot connect to Postgres"),
            ("no_connection", "the Airflow connection 'nowhere' does not exist"),
            ("no_variable", "cannot render line 1 .*nonsense"),
        ],
    )
    def test_what_looks_the_same_as_an_outage_is_retried(self, run, task_id, expected):
        assert outcomes(run)[task_id] == ("failed", 2)
        [error] = errors_logged(run, task_id)
        assert re.match(f"{task_id}: {expected}", error), error

    def test_no_secret_is_logged_or_stored(self, run, db, url, airflow_server):
        password = urlsplit(url).password
        assert db.value("select size from secret") == len(password) + len(API_SECRET)
        logs = list((airflow_server.home / "logs" / "dag_id=failures").rglob("*.log"))
        places = {
            "task logs": "".join(log.read_text() for log in logs),
            "history": db.value("select json_agg(r)::text from _incremental_runs r"),
            "rendered templates": json.dumps([rendered_templates(run, task) for task in ("secret", "secret_in_error")]),
        }
        for place, text in places.items():
            assert "length('***') + length('***')" in text, place
        places["XCom"] = json.dumps(run.result("secret"))
        places["component logs"] = "".join(log.read_text() for log in airflow_server.home.glob("*.log"))
        secrets = (password, self.WRONG_PASSWORD, API_SECRET)
        assert [(place, secret) for place, text in places.items() for secret in secrets if secret in text] == []
