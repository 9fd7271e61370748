"""The option `contract` beside the engine's other features. A project's contracts are in tests/project."""

import pytest

from airflow_incremental import IncrementalError


def contract(*constraints, **types):
    columns = [{"name": name, "data_type": kind} for name, kind in types.items()]
    return {"enforced": True, "columns": columns, "constraints": list(constraints)}


KEY = {"type": "primary_key", "columns": ["id"]}


@pytest.fixture(autouse=True)
def source(db):
    db.execute("""create table src as select n as id, 'a' as v, now() - n % 2 * interval '1 day' as at
        from generate_series(1, 3000) n; analyze src""")


@pytest.mark.parametrize(
    "options",
    [
        {"incremental_strategy": "auto"},
        {"unique_key": "id", "checkpoint_column": "at"},
        {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "day"},
    ],
)
def test_incremental_runs_read_only_what_is_new(db, hook, run, options):
    options = {**options, "contract": contract(KEY, at="timestamptz", v="varchar(2)", id="smallint")}
    if "batch_size" in options:
        options |= {"begin": db.value("select min(at) from src"), "lookback": 0}
    run(**options)
    db.execute("insert into src values (0, 'b', now())")
    result = run(**options)
    assert (result.rows_inserted, result.rows_read < 3000, result.schema_changes) == (1, True, [])
    assert result.method in (None, "partial")
    assert list(db.types().values()) == ["timestamp with time zone", "character varying(2)", "smallint"]
    assert hook.verify(sql="select * from src", target="t", **options).matches
    db.execute("insert into src values (-1, 'long', now())")
    with pytest.raises(IncrementalError, match="too long"):
        run(**options)


@pytest.mark.parametrize(("kind", "value"), [("char(2)", "'{}'::text"), ("varchar(2)[]", "array['{}', null]")])
def test_no_text_is_cut_to_its_declared_length(db, run, kind, value):
    options = {"materialized": "table", "contract": contract(v=kind)}
    run(f"select {value.format('ab')} as v", **options)
    with pytest.raises(IncrementalError, match="too long"):
        run(f"select {value.format('abc')} as v", **options)
    assert db.value("table t") in ("ab", ["ab", None])


@pytest.mark.parametrize("kind", [{"materialized": "table"}, {"incremental_strategy": "auto"}])
def test_a_table_may_refer_to_itself(db, run, kind):
    to_itself = {"type": "foreign_key", "columns": ["up"], "expression": "{{ this }} (id)"}
    options = {**kind, "contract": contract(KEY, to_itself, id="int", up="int")}
    for number in (1, 2):
        run("select id, (select min(id) from src) as up from src", **options)
        db.execute(f"delete from src where id = {number}")
    with pytest.raises(IncrementalError, match="foreign key"):
        run("select id, 2 as up from src", **options)
    assert db.rows("select min(id), max(up) from t") == [(2, 2)]
    assert db.column("select convalidated from pg_constraint where contype = 'f'") == [True]
