"""`freshness` in a dbt project, run from the command line."""

from tests.support.cli import incremental
from tests.support.projects import DBT, write

OLD = "{{ config(materialized='table', event_time='at', freshness=%s) }} select now() - interval '2 days' as at"


def test_an_old_table_commits_and_fails_the_command_and_dbt_s_own_form_does_nothing(db, tmp_path, capfd):
    models = {
        "models/ours.sql": OLD % {"error_after": "1 day"},
        "models/theirs.sql": OLD % {"build_after": {"count": 1, "period": "day"}},
    }
    folder = str(write(tmp_path, DBT | models))
    ended = incremental(capfd, "run", "--project-dir", folder, "--conn-id", "warehouse", "--schema", "dw")
    assert "dw.ours: the rows are committed, but the newest at is 2 days old" in ended.code
    assert "theirs" not in ended.code
    assert db.value("select count(*) from dw.ours, dw.theirs") == 1
