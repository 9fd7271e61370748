"""Whatever the catalog says about a table, it says after a rebuild too."""

import pytest

# All of each row, but for the fields that hold oids, sizes or transaction ids.
FACTS = """
    with own as (
        select %(name)s::regclass::oid union all select indexrelid from pg_index where indrelid = %(name)s::regclass)
    select (fact - '{oid, relfilenode, reltype, reltoastrelid, relpages, reltuples, relallvisible, relallfrozen,
        relfrozenxid, relminmxid, attrelid, indexrelid, indrelid, indexprs, conrelid, conindid, conbin}'::text[])::text
    from (
        select to_jsonb(c) || jsonb_build_object(
            'toast', (select reloptions from pg_class where oid = c.reltoastrelid),
            'type', (select concat(typacl, obj_description(oid, 'pg_type')) from pg_type where oid = c.reltype),
            'extensions', (select count(*) from pg_depend where objid = c.oid and deptype in ('e', 'x')))
        from pg_class c where oid in (table own)
        union all select to_jsonb(a) from pg_attribute a where attrelid in (table own)
        union all select to_jsonb(i) from pg_index i where indrelid in (table own)
        union all select to_jsonb(c) from pg_constraint c where conrelid in (table own)
    ) facts(fact) order by 1"""
QUERY = "select 1 as id, 'a'::text as name"
INDEX = "create index i on t (lower(name))"

SWAPPED = [
    f"{INDEX}; alter index i alter 1 set statistics 500",
    "alter table t add constraint x exclude (lower(name) with =); alter index x alter 1 set statistics 0",
    "alter table t add primary key (id), add unique nulls not distinct (name), add check (id > 1) no inherit not valid",
]
REFILLED = [
    "alter table t add one int generated always as (1) stored",
    "alter table t alter name set statistics 5, alter name set (n_distinct = 5)",
    "alter table t alter name set storage main, alter name set compression pglz",
    "alter table t set (toast.autovacuum_enabled = false)",
    f"{INDEX}; alter table t cluster on i",
    f"{INDEX}; alter index i depends on extension plpgsql",
    "alter extension plpgsql add table t",
    "comment on type t is 'a row'",
    "revoke usage on type t from public",
    "grant select (ctid) on t to public",
]


def facts(db, name="t"):
    return db.column(FACTS, {"name": name})


def is_swapped_unchanged(db, run, change, query=QUERY):
    db.execute("drop table if exists t")
    run(query, materialized="table")
    db.execute(change)
    before, oid = facts(db), db.value("select 't'::regclass::oid")
    run(query, materialized="table")
    assert facts(db) == before
    return db.value("select 't'::regclass::oid") != oid


@pytest.mark.parametrize("change", [*SWAPPED, *REFILLED])
def test_a_rebuild_changes_nothing_in_the_catalog(db, run, change):
    assert is_swapped_unchanged(db, run, change) == (change in SWAPPED)


def test_what_the_server_s_version_has_of_not_null_and_generated_columns(db, run):
    changes = ["alter table t alter id set not null"]
    if db.value("select current_setting('server_version_num')::int >= 180000"):
        changes += [
            "alter table t add constraint later not null name not valid",
            "alter table t add constraint mine not null id no inherit",
            "alter table t add constraint named not null id, add primary key (id)",
            "alter table t add check (id > 1) not enforced",
            "alter table t add one int generated always as (1) virtual",
        ]
    for change in changes:
        assert is_swapped_unchanged(db, run, change, "select 1 as id, null::text as name") == ("virtual" not in change)


def test_a_materialized_view_that_is_made_again_keeps_its_settings(db, run):
    run(QUERY, materialized="table")
    db.execute("""create materialized view m as select name, id::bigint from t; create index i on m (lower(name));
        alter index i alter 1 set statistics 7;
        alter table m cluster on i, set (toast.autovacuum_enabled = false), alter name set statistics 5,
            alter name set (n_distinct = 5), alter name set storage main, alter name set compression pglz""")
    before, oid = facts(db, "m"), db.value("select 'm'::regclass::oid")
    run("select 1::bigint as id, 'a'::text as name", materialized="table")
    assert db.value("select 'm'::regclass::oid") != oid
    assert facts(db, "m") == before
