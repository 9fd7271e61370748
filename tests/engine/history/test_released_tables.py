"""Tables that a release built carry on from where it left them."""

from pathlib import Path

import pytest

from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition
from tests.engine.history.stored.models import MODELS, SOURCE

# Besides the new row: the one at the checkpoint, none of a settled window, and all that a snapshot compares.
READ_AGAIN = {"batched": 0, "snapshot": 5}


@pytest.mark.parametrize("name", MODELS)
def test_a_run_reads_only_what_is_new(db, hook, name):
    db.execute(SOURCE)
    db.execute((Path(__file__).parent / "stored/models_0_2.sql").read_text())
    # The only part of a resume point that belongs to one server.
    db.execute("""
        update _incremental_runs
        set resume = jsonb_set(resume, '{storage}', to_jsonb(pg_relation_filenode(target)::int8))
        where resume ? 'storage'""")
    db.execute("insert into src values (6, 0, now() - interval '1 day', false)")
    options, indexes = dict(MODELS[name]), db.rows("select * from pg_indexes order by indexname")
    template = Template.load(options.pop("sql", "select * from src"))
    result = hook.run(Definition(template, name, options, context={"ds": "2999-01-01"}))
    assert (result.mode, result.rows_inserted) == ("incremental", 1)
    assert result.rows_read == 1 + READ_AGAIN.get(name, 1)
    assert db.column(f"select id from {name} order by id") == [1, 2, 3, 4, 5, 6]
    assert db.rows("select * from pg_indexes order by indexname") == indexes
