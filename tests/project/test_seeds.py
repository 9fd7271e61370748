"""Seeds, through `airflow incremental --project-dir`. The types and values are those that `dbt seed` gives."""

import tracemalloc
from datetime import date, datetime

import pytest

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.seeds.file import SeedFile
from tests.support.projects import DBT, model, parse, waits

RATES = {**DBT, "seeds/rates.csv": "id,rate\n1,7\n2,8\n"}
TIMESTAMP = "timestamp without time zone"
# A column's two values as written, its type, and what is stored.
COLUMNS = {
    "zeros": ("007", "-0", "integer", 7, 0),
    "whole": ("1.0", "1e3", "integer", 1, 1000),
    "fraction": ("1.50", " 2 ", "double precision", 1.5, 2),
    "money": ('"$1,200"', "-5%", "integer", 1200, -5),
    "big": ("2147483648", "1", "bigint", 2147483648, 1),
    "huge": ("1" * 30, "1", "numeric", int("1" * 30), 1),
    "Flag": ("TRUE", "false", "boolean", True, False),
    "yes": ("yes", "t", "text", "yes", "t"),
    "nothing": ("NULL", '" "', "integer", None, None),
    "day": ("2024-1-5", "null", "date", date(2024, 1, 5), None),
    "no_day": ("2024-02-30", "2024-02-03", "text", "2024-02-30", "2024-02-03"),
    "time": ("2024-01-05 1:02:03", "", TIMESTAMP, datetime(2024, 1, 5, 1, 2, 3), None),
    "zoned": ("2024-01-05T10:00+02:00", "20240105T10", TIMESTAMP, datetime(2024, 1, 5, 17), datetime(2024, 1, 5, 10)),
    "mixed": ("2024-01-05", "2024-01-05 01:02:03", "text", "2024-01-05", "2024-01-05 01:02:03"),
    "text": ('"a,\r\n""b"""', " \\N é ", "text", 'a,\n"b"', " \\N é "),
}


def configured(config, files=RATES):
    return {**files, "dbt_project.yml": f"name: shop\nseeds: {config}"}


def test_types_and_values(db, build):
    db.execute(f"alter database {db.value('select current_database()')} set timezone = 'Asia/Tokyo'")
    lines = [COLUMNS, *([each[n] for each in COLUMNS.values()] for n in (0, 1))]
    result = build({**DBT, "seeds/all.CSV": "\ufeff" + "\r\n".join(map(",".join, lines))})["all"]
    assert db.types('dw."all"') == {name: each[2] for name, each in COLUMNS.items()}
    assert db.rows('table dw."all"') == [tuple(each[n] for each in COLUMNS.values()) for n in (3, 4)]
    assert [warning.split(" of ")[0].split(" in ")[-1] for warning in result["warnings"]] == ["'zeros'"]


def test_odd_shapes(db, build):
    late = "n\n" + "1\n" * 5000 + "\\.\nx\n"
    files = {"ragged.csv": "a,a,\n1\n\n2,3,4\n\n \n", "bare.csv": "a,b\n", "late.csv": late}
    results = build({f"seeds/{name}": text for name, text in files.items()})
    assert db.rows("select a, a_2, c from dw.ragged") == [(1, None, None), (None, None, None), (2, 3, 4)]
    assert "seeds/ragged.csv has 1." in results["ragged"]["warnings"][0]
    assert db.types("dw.bare") == {"a": "integer", "b": "integer"}
    assert (db.types("dw.late"), results["late"]["rows_inserted"]) == ({"n": "text"}, 5002)


def test_config_and_packages(db, build):
    role = db.create_role("seed_reader")
    properties = f"""
        seeds:
          - name: zips
            config:
              alias: codes
              delimiter: ";"
              quote_columns: false
              column_types: {{Zip: varchar(5), Price: "numeric(5,2)"}}
              grants: {{select: [{role}]}}
              indexes: [{{columns: [zip], unique: true}}]
              post_hook: update {{{{ this }}}} set price = price * 2"""
    files = {
        "seeds/zips.csv": "Zip;Price\n00501;1.5\nnull;\n",
        "seeds/zips.yml": properties,
        "dbt_packages/kit/dbt_project.yml": "name: kit",
        "dbt_packages/kit/seeds/theirs.csv": "id\n1",
    }
    build(configured("{+schema: raw}", files))
    assert build()["codes"]["reason"] == "the seed has a hook that may change rows"
    assert db.rows("select zip, price::text from dw_raw.codes order by 1") == [("00501", "3.00"), (None, None)]
    assert db.value(f"select has_table_privilege('{role}', 'dw_raw.codes', 'select')")
    assert db.value("select count(*) from pg_indexes where tablename = 'codes'") == 1
    assert db.rows("table dw_raw.theirs") == [(1,)]


def test_it_is_loaded_only_when_something_changed(db, build):
    def loads(files=(), line=""):
        result = build(files, line)["rates"]
        return result["rows_read"] > 0 and result["reason"]

    hooks = ["alter table {{ this }} add primary key (id); commit", "{{ after_commit('vacuum ' ~ this) }}"]
    db.execute("create schema dw; create table dw.rates (id int primary key)")
    assert loads(configured({"+post-hook": hooks}))
    assert not loads()
    assert not loads({"seeds/rates.csv": b"\xef\xbb\xbfid,rate\r\n1,7\r\n2,8\r\n"})
    for edit in ("update dw.rates set rate = 0", "truncate dw.rates", "alter table dw.rates rename rate to other"):
        db.execute(edit)
        assert loads() == "the table was changed by something else"
        assert db.rows("select id, rate from dw.rates") == [(1, 7), (2, 8)]
    assert loads({"seeds/rates.csv": "id,rate\n1,9\n"}) == "seeds/rates.csv or its config has changed"
    assert loads(configured("{+column_types: {rate: text}}", {}))
    assert loads(line="--full-refresh") == "a full refresh was asked for"
    db.execute("drop table dw.rates")
    assert loads()
    assert db.rows("table dw.rates") == [(1, "9")]


def test_models_on_a_seed_follow_it(db, build):
    files = {
        "models/seen.sql": "select * from {{ ref('rates') }}",
        "models/total.sql": "{{ config(materialized='table') }} select sum(rate) from {{ ref('rates') }}",
    }
    build(RATES | files, "--auto")
    assert build(line="--auto")["total"]["method"] == "skipped"
    build({"seeds/rates.csv": "rate\n1.5\n"}, "--auto")
    assert db.rows("table dw.seen") == db.rows("table dw.total") == [(1.5,)]


def test_plan_compile_and_verify(db, cli):
    assert cli(RATES, command="plan").results["rates"]["reads"] == "every row of seeds/rates.csv"
    assert "rates" not in db.tables()
    cli()
    plan = cli(command="plan").results["rates"]
    assert (plan["reason"], plan["reads"]) == ("the table has the rows of seeds/rates.csv: nothing to do", None)
    assert cli(command="compile").results["rates"]["failure"] is None
    assert cli(command="verify").results["rates"]["matches"]
    db.execute("update dw.rates set rate = 0 where id = 1")
    assert cli(command="verify").failed
    assert not cli(line="--repair", command="verify").failed
    assert db.rows("table dw.rates order by 1") == [(1, 7), (2, 8)]


def test_a_bad_file_is_named_and_changes_nothing(db, cli):
    cli(configured("{+column_types: {rate: integer}}"))
    for text, message in {
        b'id,rate\n"a\nb",1\n2,x\n': "line 4 of seeds/rates.csv: Postgres refused a value",
        b"id,rate\n1,2\n1,2,3\n": "line 3 of seeds/rates.csv: it has 3 values, but the header has 2",
        b'id,rate\n"1,2\n3,4\n': "line 2 of seeds/rates.csv: a quote is never closed",
        b"id;rate\n1;2\n": "line 1 of seeds/rates.csv has no comma, but has ';'",
        b"id,rate\n\xe9,1\n": "Save it as a readable UTF-8 file",
        b"id,rate\n\0,1\n": "line 2 of seeds/rates.csv: it has a NUL character",
        b"": "line 1 of seeds/rates.csv is empty",
    }.items():
        assert message in cli({"seeds/rates.csv": text}).log
    assert db.rows("table dw.rates") == [(1, 7), (2, 8)]


def test_seeds_are_tasks_whose_files_are_not_read_to_parse(tmp_path):
    files = {
        **DBT,
        "seeds/rates.csv": b"\xff",
        "models/by_ref.sql": model("rates"),
        "models/by_source.sql": "select * from {{ source('dw', 'rates') }}",
        "models/sources.yml": "sources: [{name: dw, tables: [{name: rates}]}]",
    }
    for_models = {"materialized": "incremental", "unique_key": "id", "checkpoint_column": "at"}
    dag = parse(tmp_path, files, default_args=for_models, overrides={"*": for_models})
    assert waits(dag) == {"rates": [], "by_ref": ["rates"], "by_source": ["rates"]}
    assert waits(parse(tmp_path, exclude="resource_type:seed")) == {"by_ref": [], "by_source": []}
    with pytest.raises(IncrementalError, match=r"line 2 of dbt_project\.yml: delimiter cannot be '\|\|'"):
        parse(tmp_path, configured("{+delimiter: '||'}", {}))
    assert "rates" in parse(tmp_path, overrides={"rates": {"delimiter": "|"}}).task_ids


def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak(rows):
        (tmp_path / "s.csv").write_text("id,name\n" + "".join(f"{n},name {n}\n" for n in range(rows)))
        seed = SeedFile.configured(tmp_path / "s.csv", "s.csv", {})
        tracemalloc.start()
        try:
            assert sum(piece.count("\n") for piece in seed.as_csv(seed.columns(print, lambda: None))) == rows + 1
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(20_000) < 1.5 * peak(5_000)
