"""Enforced contracts, with their constraints."""

import pytest
import yaml

from airflow_incremental import IncrementalError
from tests.support.projects import parse, waits

PROJECT = {"dbt_project.yml": "name: shop\nmodels: {+materialized: table, +contract: {enforced: true}}"}
KEY = {"type": "primary_key"}
TO_PARENT = {"type": "foreign_key", "to": "ref('parent')", "to_columns": ["id"]}
MODES = pytest.mark.parametrize("mode", ["", "--auto"])


def column(name, data_type, *constraints, **more):
    return {"name": name, "data_type": data_type, "constraints": list(constraints), **more}


def described(**models):
    entries = [{"name": name, **(it if isinstance(it, dict) else {"columns": it})} for name, it in models.items()]
    return {**PROJECT, "models/schema.yml": yaml.safe_dump({"models": entries})}


def constraints(db, table):
    return db.column(f"""select pg_get_constraintdef(oid) collate "C" from pg_constraint
        where conrelid = 'dw.{table}'::regclass and contype <> 'n' order by 1""")


def required(db, table):
    return db.column(f"""select attname from pg_attribute
        where attrelid = 'dw.{table}'::regclass and attnum > 0 and attnotnull order by attnum""")


@pytest.fixture
def family(db, cli):
    db.execute("create table raw.p as select generate_series(1, 4) as id; create table raw.c as table raw.p")
    return lambda key=TO_PARENT, kind="int": {
        **described(parent=[column("id", kind, KEY)], child=[column("id", kind, key)]),
        "models/parent.sql": f"select id::{kind} from raw.p",
        "models/child.sql": f"select id::{kind} from raw.c",
    }


@MODES
def test_the_table_has_the_declared_order_types_and_constraints(db, cli, build, mode):
    columns = [
        column("Kind", "varchar(3)", {"type": "not_null"}, {"type": "unique"}, quote=True),
        column("ID", "smallint", {"type": "check", "expression": "id > 0"}),
        column("note", "string", {"type": "custom", "expression": "default 'x' check (note <> '')"}),
        column("price", "numeric(5,2)"),
    ]
    whole = [{**KEY, "columns": ["id"], "name": "m_key"}, {"type": "custom", "expression": "unique (id, note)"}]
    files = described(m={"columns": columns, "constraints": whole})
    files["models/m.sql"] = """select 1.005 as price, 'n' as note, id, kind as "Kind" from raw.events"""
    for number in (2, 3, 4):
        build(files, mode)
        db.execute(f"insert into raw.events values ({number}, '{number}')")
    assert list(db.types("dw.m").items()) == [
        *{"Kind": "character varying(3)", "id": "smallint", "note": "text", "price": "numeric(5,2)"}.items()
    ]
    assert constraints(db, "m") == [
        *("CHECK ((id > 0))", "CHECK ((note <> ''::text))", "PRIMARY KEY (id)", 'UNIQUE ("Kind")', "UNIQUE (id, note)")
    ]
    assert (required(db, "m"), db.column("select distinct price::text from dw.m")) == (["Kind", "id"], ["1.01"])
    assert db.value("select to_regclass('dw.m_key')")
    build(line=mode)
    assert not cli(line=mode, command="verify").failed
    for row, message in {"5, 'long'": "too long", "-1, 'x'": "check", "5, null": "null", "1, 'x'": "m_key"}.items():
        db.execute(
            f"delete from raw.events where at = '2000-01-01'; insert into raw.events values ({row}, '2000-01-01')"
        )
        done = cli(line=mode)
        assert done.failed and message in done.log
        assert db.value("select count(*) from dw.m") == 4


@pytest.mark.parametrize("kind", ["table", "view", "incremental"])
def test_a_mismatch_names_each_column_and_changes_nothing(db, cli, build, kind):
    config = f"{{{{ config(materialized='{kind}', on_schema_change='append_new_columns') }}}}"
    files = described(m=[column("kind", "text"), column("id", "int", KEY)])
    build({**files, "models/m.sql": f"{config} select id, kind from raw.events"})
    shape = (["id", "kind"], []) if kind == "view" else (["kind", "id"], ["PRIMARY KEY (id)"])
    files["models/m.sql"] = f"{config} select 2::bigint as id, at from raw.events"
    for command in ("run", "plan"):
        done = cli(files, command=command)
        said = f"{done.log}{done.results}"
        assert "kind is missing; id is bigint, and should be integer; at is not in the contract" in said
    assert (list(db.types("dw.m")), constraints(db, "m")) == shape
    assert db.column("select id from dw.m") == [1]


@pytest.mark.parametrize("way", ["swap", "in place", "auto"])
def test_constraints_follow_the_contract_and_others_stay(db, build, way):
    mode, sql = "--auto" * (way == "auto"), {"models/m.sql": "select id, kind from raw.events"}
    build({**described(m=[column("id", "int", KEY), column("kind", "text", {"type": "not_null"})]), **sql}, mode)
    db.execute("alter table dw.m add check (id < 9); insert into raw.events values (1, null)")
    if way == "in place":
        db.execute("create view v as table dw.m")
    build(described(m=[column("id", "int"), column("kind", "text", {"type": "unique"})]), mode)
    assert (constraints(db, "m"), required(db, "m")) == (["CHECK ((id < 9))", "UNIQUE (kind)"], [])
    assert db.value("select count(*) from dw.m") == 2


@MODES
@pytest.mark.parametrize(
    "key", [TO_PARENT, {"type": "foreign_key", "expression": "{{ target.schema }}.parent (id) on delete cascade"}]
)
def test_a_parent_may_lose_rows_that_its_child_still_has(db, cli, build, family, mode, key):
    build(family(key), f"{mode} --select parent")
    build(line=f"{mode} --select child")
    (made,) = constraints(db, "child")
    for number in (1, 2):
        db.execute(f"delete from raw.p where id = {number}")
        build(line=f"{mode} --select parent")
        assert (constraints(db, "child"), db.value("select min(id) from dw.child")) == ([f"{made} NOT VALID"], number)
        assert "foreign key" in cli(line=f"{mode} --select child").log
        db.execute(f"delete from raw.c where id = {number}")
        build(line=f"{mode} --select child")
        assert constraints(db, "child") == [made]
    db.execute("delete from raw.p where id = 3; delete from raw.c where id = 3")
    build(line=f"{mode} --select child")
    build(line=f"{mode} --select parent")
    assert (constraints(db, "child"), db.column("table dw.parent")) == ([made], [4])


@MODES
def test_tables_that_dbt_built_are_carried_on_and_their_key_may_change_its_type(db, build, family, mode):
    db.execute("""create schema dw; create table dw.parent (id int constraint parent__dbt_tmp_pkey primary key);
        create table dw.child (id int references dw.parent);
        insert into dw.parent values (9); insert into dw.child values (9)""")
    for kind in ("int", "text"):
        build(family(kind=kind), mode)
        assert constraints(db, "parent") == ["PRIMARY KEY (id)"]
        assert constraints(db, "child") == ["FOREIGN KEY (id) REFERENCES dw.parent(id)"]
        assert db.value("select count(*) from dw.child") == 4


def test_a_parent_may_become_a_view(db, build, family):
    build(family())
    view = "{{ config(materialized='view', contract={'enforced': false}) }} select id from raw.p"
    models = {"models/parent.sql": view, "models/child.sql": "select id from {{ ref('parent') }}"}
    results = build(described(child=[column("id", "int")]) | models)
    assert "child_id_fkey of dw.child no longer fits" in results["parent"]["warnings"][0]
    assert constraints(db, "child") == []


def test_a_foreign_key_to_the_table_itself_follows_the_contract(db, build):
    for kind, keys in (("int", [KEY, TO_PARENT]), ("text", [KEY, TO_PARENT]), ("text", [])):
        files = described(parent=[column("id", kind, *keys)]) | {"models/parent.sql": f"select 1::{kind} as id"}
        assert (build(files)["parent"]["warnings"], len(constraints(db, "parent"))) == ([], len(keys))
    files = described(parent=[column("id", "int", KEY, TO_PARENT)], child=[column("id", "int", TO_PARENT)])
    for number in (1, 2):
        results = build(files | {f"models/{name}.sql": f"select {number} as id" for name in ("parent", "child")})
        assert (results["parent"]["warnings"], len(constraints(db, "parent"))) == ([], 2)


def test_a_default_follows_the_contract(db, cli, build):
    for number in (1, 2):
        default = {"type": "custom", "expression": f"default {number}"}
        build(described(m=[column("id", "int", default)]) | {"models/m.sql": "select 0 as id"})
        assert db.value("insert into dw.m default values returning id") == number
    assert "the contract has id generated" in cli(described(m=[column("id", "serial")])).log


def test_a_foreign_key_made_by_hand_still_stops_a_rebuild(db, cli, build, family):
    build(family())
    db.execute("create table mine (id int references dw.parent); insert into mine values (1); delete from raw.p")
    assert "mine_id_fkey" in cli(line="--select parent").log
    assert db.value("select count(*) from dw.parent") == 4


@MODES
def test_keys_that_hooks_add_give_way_too(db, build, family, mode):
    hooks = {
        "parent": "alter table {{ this }} add primary key (id); create index on {{ this }} ((-id))",
        "child": "alter table {{ this }} add foreign key (id) references {{ ref('parent') }}",
    }
    files = {
        f"models/{name}.sql": f'{{{{ config(post_hook="{sql}") }}}} table raw.{name[0]}' for name, sql in hooks.items()
    }
    for number in (1, 2, 3):
        db.execute(f"delete from raw.p where id = {number}; delete from raw.c where id = {number}")
        build({"dbt_project.yml": "name: shop\nmodels: {+materialized: table}", **files}, mode)
        assert constraints(db, "child") == ["FOREIGN KEY (id) REFERENCES dw.parent(id)"]
    assert db.column("table dw.child") == [4]


def test_a_foreign_key_orders_the_tasks(tmp_path, family):
    assert waits(parse(tmp_path, family())) == {"parent": [], "child": ["parent"]}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ([], "at line 3 of models/schema.yml is enforced, but has no columns"),
        ([{"name": "id"}], "at .*models/schema.yml is enforced, but has no data_type for id"),
        ([column("id", "int", {"type": "primary"})], "Did you mean 'primary_key'"),
        ([column("id", "int", {**TO_PARENT, "to": "ref('nobody')"})], "nobody"),
    ],
)
def test_a_bad_contract_fails_when_the_project_is_parsed(tmp_path, columns, message):
    with pytest.raises(IncrementalError, match=message):
        parse(tmp_path, {**described(m=columns), "models/m.sql": "select 1 as id"})
