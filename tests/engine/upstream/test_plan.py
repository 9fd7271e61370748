from datetime import date

import pytest

from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition

MERGE = {"unique_key": "id", "checkpoint_column": "at"}
YEARLY = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "year", "begin": "2020-01-01"}


@pytest.mark.parametrize("options", [MERGE, YEARLY], ids=["checkpoint", "microbatch"])
def test_a_dry_run_gives_the_run_s_reason_and_leaves_it_the_rows(db, hook, run, options):
    db.execute("create table src as select id, make_date(2020 + id, 6, 1) as at from generate_series(1, 3) id")
    run(target="a", **MERGE)
    run("table a", **options)
    db.execute("insert into src values (0, %s)", [date(2021, 1, 1)])
    run(target="a", backfill=("2021-01-01", "2021-02-01"), **MERGE)
    found = hook.dry_run(Definition(Template.load("table a"), "t", options))
    assert "2021-01-01" in found.reads
    assert "rows of public.a changed" in found.reason
    result = run("table a", **options)
    assert (result.reason, result.rows_inserted) == (found.reason, 1)
