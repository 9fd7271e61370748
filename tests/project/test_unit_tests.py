# ruff: noqa: E501
"""dbt's unit tests: a model's query on made-up rows, before the model."""

import pytest

from tests.support.docs import code_blocks
from tests.support.projects import DBT, model, parse, waits

SOURCES = {"models/sources.yml": "sources: [{name: shop, schema: raw, tables: [{name: events}, {name: typed}]}]"}
KINDS = {
    **DBT,
    **SOURCES,
    "models/kinds.sql": "select kind, count(*) as n from {{ source('shop', 'events') }} group by 1",
}
RELATIONS = "select relname from pg_class where relkind in ('r', 'v') and relnamespace::regnamespace::text !~ '^(pg_catalog|information_schema|raw)$' order by 1"


def unit_tests(name, **tests):
    entries = "".join(f"\n- {{name: {test}, model: {name}, {body}}}" for test, body in tests.items())
    return {"models/unit.yml": f"unit_tests:{entries}"}


def events(rows):
    return f"""given: [{{input: "source('shop', 'events')", {rows}}}]"""


def verdicts(done):
    lines = (line.removeprefix("Warning: ").partition(":")[0].split() for line in done.log.splitlines())
    return {words[1]: words[0] for words in lines if len(words) == 2 and words[0] in ("PASS", "FAIL", "ERROR")}


def test_every_format_passes_on_a_first_build_and_leaves_nothing(db, cli):
    two = "expect: {rows: [{kind: x, n: 2}]}"
    tests = unit_tests(
        "kinds",
        by_dict=f"{events('rows: [{kind: x}, {KIND: x, at: 2024-01-01}]')}, {two}",
        by_csv=events(r'format: csv, rows: "id,kind\n1,\n2,y"') + r', expect: {format: csv, rows: "n,kind\n1,y\n1,"}',
        by_sql=events("format: sql, rows: select 'x' as kind")
        + """, expect: {format: sql, rows: "select 1.00 as n, 'x' as kind;"}""",
        by_files=f"{events('format: csv, fixture: two')}, expect: {{format: sql, fixture: two}}",
        some_columns=f"{events('rows: [{kind: x}, {kind: y}]')}, expect: {{rows: [{{n: 1}}, {{n: 1}}]}}",
        no_rows=f"{events('rows: []')}, expect: {{rows: []}}",
    )
    files = {
        "tests/fixtures/in/two.CSV": b"\xef\xbb\xbfkind\r\nx\r\nx\r\n",
        "tests/fixtures/two.sql": "select 'x' as kind, 2 as n",
    }
    done = cli(KINDS | tests | files, "--tests")
    assert not done.failed, done.log
    assert list(verdicts(done).values()) == ["PASS"] * 6
    assert db.column(RELATIONS) == ["_incremental_runs", "kinds"]
    assert db.rows("table dw.kinds") == [("a", 1)]


def test_a_failure_shows_the_rows_and_holds_back_the_model(db, cli):
    given = events("rows: [{kind: x}, {kind: y}]")
    tests = unit_tests(
        "kinds",
        value=f"{given}, expect: {{rows: [{{kind: x, n: 1}}, {{kind: y, n: 2}}]}}",
        copies=f"{given}, expect: {{rows: [{{n: 1}}]}}",
        none=f"{given}, expect: {{rows: []}}",
        fraction=f"""{given}, expect: {{format: sql, rows: "values ('x', 1) limit 0"}}""",
    )
    done = cli(KINDS | tests, "--tests")
    assert verdicts(done) == {"value": "FAIL", "copies": "FAIL", "none": "FAIL", "fraction": "ERROR"}
    assert 'Unexpected row: kind="y", n=1\nMissing row: kind="y", n=2\n' in done.log
    assert "1 missing and 1 unexpected row, which differ in n, at line 2 of models/unit.yml" in done.log
    assert "it lacks kind, n" in done.log
    assert "kinds: skipped" in done.log
    assert db.column(RELATIONS) == []
    assert not cli().failed


def test_what_its_model_writes_is_undone(db, cli):
    writer = (
        """{% do run_query("create table public.left_over (); commit") %}{% do adapter.commit() %} select 1 as id"""
    )
    files = {**DBT, "models/m.sql": writer} | unit_tests("m", u="given: [], expect: {rows: [{id: 1}]}")
    assert verdicts(cli(files, "--tests --select test_type:unit")) == {"u": "PASS"}
    assert db.column(RELATIONS) == []


def test_values_keep_their_meaning_in_every_type(db, cli):
    db.execute("""
        create domain raw.code as int not null; create type raw.mood as enum ('ok');
        create table raw.typed ("Short" varchar(2), padded char(3), price numeric(5, 2), doc json, tags text[],
            span interval, ok boolean, code raw.code, mood raw.mood, spot point)""")
    row = """{short: "it's \\\\ 100%%", padded: a, price: %s, doc: {a: [1]}, tags: [a, "b,c"], span: %s, ok: true, mood: ok, spot: "(1,2)"}"""
    given = f"""given: [{{input: "source('shop', 'typed')", rows: [{row % (1.5, "1 day")}]}}]"""
    tests = unit_tests(
        "typed",
        same=f"{given}, expect: {{rows: [{row % ('1.50', '24 hours')}]}}",
        cut=f"{given}, expect: {{rows: [{{short: it}}]}}",
        blank=f"{given}, expect: {{rows: [{{code: 0}}]}}",
    )
    done = cli({**DBT, **SOURCES, "models/typed.sql": "select * from {{ source('shop', 'typed') }}"} | tests, "--tests")
    assert verdicts(done) == {"same": "PASS", "cut": "FAIL", "blank": "FAIL"}, done.log


def test_this_and_an_ephemeral_input_need_no_table(db, cli):
    files = {
        "models/inner.sql": "{{ config(materialized='ephemeral') }} select id, kind from {{ source('shop', 'events') }}",
        "models/grown.sql": """{{ config(materialized='incremental') }} select * from {{ ref('inner') }}
            {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}""",
    }
    inner, later = (
        """{input: "ref('inner')", rows: [{id: 1}, {id: 2}]}""",
        "overrides: {macros: {is_incremental: true}}",
    )
    tests = unit_tests(
        "grown",
        first=f"given: [{inner}], expect: {{rows: [{{id: 1}}, {{id: 2}}]}}",
        later=f"{later}, given: [{inner}, {{input: this, rows: [{{id: 1}}]}}], expect: {{rows: [{{id: 2}}]}}",
    )
    for _ in range(2):
        assert verdicts(cli(DBT | SOURCES | files | tests, "--tests")) == {"first": "PASS", "later": "PASS"}
    done = cli(unit_tests("grown", real=f"{later}, given: [{inner}], expect: {{rows: [{{id: 2}}]}}"), "--tests")
    assert "{{ this }}, which is not an input of the unit test" in done.log


def test_a_seed_gives_its_own_rows_unless_the_test_has_some(cli):
    files = {**DBT, "seeds/codes.csv": "id\n1\n2", "models/m.sql": "select sum(id) as total from {{ ref('codes') }}"}
    tests = unit_tests(
        "m",
        own="""given: [{input: "ref('codes')"}], expect: {rows: [{total: 3}]}""",
        other="""given: [{input: "ref('codes')", rows: [{id: 7}]}], expect: {rows: [{total: 7}]}""",
    )
    assert verdicts(cli(files | tests, "--tests --auto")) == {"own": "PASS", "other": "PASS"}


def test_versions_are_tested_and_given(cli):
    one = "given: [], expect: {rows: [{id: 1}]}"
    reader = """unit_tests: [{name: reads, model: reader, given: [{input: "ref('m', v=1)", rows: [{id: 5}]}], expect: {rows: [{id: 5}]}}]"""
    files = {
        "models/m_v1.sql": "select 1 as id",
        "models/m_v2.sql": "select 2 as id",
        "models/reader.sql": "select * from {{ ref('m', version=1) }}",
        "models/m.yml": f"models: [{{name: m, versions: [{{v: 1}}, {{v: 2}}]}}]\n{reader}",
    }
    done = cli(DBT | files | unit_tests("m", each=one, old=f"{one}, versions: {{exclude: [2]}}"), "--tests")
    assert verdicts(done) == {"each_v1": "PASS", "each_v2": "FAIL", "old_v1": "PASS", "reads": "PASS"}
    assert "leaves no version" in cli(unit_tests("m", u=f"{one}, versions: {{include: [3]}}"), "--tests").log


def test_of_two_models_of_one_name_the_enabled_one_is_tested(tmp_path):
    twins = {"models/a/m.sql": model(config="enabled=false"), "models/b/m.sql": model()}
    assert waits(parse(tmp_path, DBT | twins | unit_tests("m", u="given: []")))["m"] == ["m.unit_test"]


def test_the_example_in_the_docs(db, cli):
    files = {
        "models/orders.sql": "select current_date as day, 1 as amount",
        "models/revenue.sql": "select day, max(amount) as total from {{ ref('orders') }} group by 1",
        "models/revenue.yml": code_blocks("docs/tests.md", "yaml")[2],
    }
    assert code_blocks("docs/tests.md", "text")[0] in cli(DBT | files, "--tests").log.replace("Warning: ", "")


def test_overrides_reach_nested_macros_and_packages(cli, monkeypatch):
    monkeypatch.setenv("REGION", "real")
    files = {
        "dbt_project.yml": "name: shop\nvars: {rate: 1}",
        "macros/m.sql": "{% macro outer() %}{{ inner(1) }}{% endmacro %}{% macro inner(n) %}0{% endmacro %}",
        "dbt_packages/kit/dbt_project.yml": "name: kit",
        "dbt_packages/kit/macros/m.sql": "{% macro a() %}0{% endmacro %}{% macro b() %}7{% endmacro %}",
        "models/m.sql": """select {{ outer() }} as nested, {{ kit.a() }} as a, {{ kit.b() }} as b, {{ var('rate') }} as rate,
            '{{ env_var("REGION") }}' as region, {{ dbt.current_timestamp() }} as at, '{{ invocation_id }}' as run,
            {{ adapter.get_columns_in_relation(source('shop', 'events')) | length }} as width""",
    }
    macros = """{inner: 5, kit.a: 6, current_timestamp: "date '2024-01-01'", invocation_id: x}"""
    overrides = f"overrides: {{macros: {macros}, vars: {{rate: 2}}, env_vars: {{REGION: south}}}}"
    row = "{nested: 5, a: 6, b: 7, rate: 2, region: south, at: 2024-01-01, run: x, width: 3}"
    tests = unit_tests(
        "m",
        changed=f"{overrides}, {events('rows: []')}, expect: {{rows: [{row}]}}",
        plain=f"{events('rows: []')}, expect: {{rows: [{{nested: 0, a: 0, rate: 1, region: real}}]}}",
    )
    done = cli(SOURCES | files | tests, "--tests")
    assert verdicts(done) == {"changed": "PASS", "plain": "PASS"}, done.log


def test_mistakes_are_named_with_their_place(cli):
    nothing = "expect: {rows: []}"
    mistakes = {
        f"given: [], {nothing}": "source('shop', 'events'): the unit test at line 2 of models/unit.yml lacks this",
        f"{events('rows: [{knid: x}]')}, {nothing}": "at line 3 of models/unit.yml: there is no column 'knid'.\nDid you mean 'kind'?",
        f"{events('rows: [{id: x}]')}, {nothing}": 'at line 4 of models/unit.yml: invalid input syntax for type integer: "x"',
        f"{events('format: csv, fixture: gone')}, {nothing}": "there is no gone.csv",
        events(r'format: csv, rows: "id\n1,2"') + f", {nothing}": "more values in row 1",
        f"{events('format: xml')}, {nothing}": "cannot have the format 'xml'",
        f"{events('format: dict')}, {nothing}": "write rows: [] for an empty input",
        f"given: [{{input: events, rows: []}}], {nothing}": "is not a table",
        f"""given: [{{input: "ref('gone')", rows: []}}], {nothing}""": "names nothing in the project",
        f"{events('rows: []')}, {nothing}, overrides: {{var: {{}}}}": "Did you mean 'vars'?",
        events("rows: []"): "has no expected rows",
    }
    done = cli(KINDS | unit_tests("kinds", **{f"u{n}": body for n, body in enumerate(mistakes)}), "--tests")
    assert list(verdicts(done).values()) == ["ERROR"] * len(mistakes)
    assert [message for message in mistakes.values() if message not in done.log] == [], done.log


CHAIN = {
    **DBT,
    "models/a.sql": model(),
    "models/b.sql": model("a"),
    "models/c.sql": model("b"),
    "models/b.yml": "models: [{name: b, columns: [{name: id, tests: [unique]}]}]",
    **unit_tests("b", u="given: [], expect: {rows: []}, config: {tags: [slow]}"),
}


def test_its_task_stands_between_the_model_and_its_parents(tmp_path):
    assert waits(parse(tmp_path, CHAIN)) == {
        "a": [],
        "b.unit_test": ["a"],
        "b": ["b.unit_test"],
        "b.test": ["b"],
        "c": ["b.test"],
    }
    inlined = {"models/b.sql": model("a", config="materialized='ephemeral'"), "models/b.yml": ""}
    assert waits(parse(tmp_path, inlined)) == {"a": [], "b.unit_test": ["a"], "c": ["b.unit_test"]}


def test_a_model_s_trigger_rule_does_not_get_it_past_its_unit_tests(tmp_path):
    dag = parse(tmp_path, CHAIN, overrides={"b": {"trigger_rule": "all_done"}})
    assert [task.task_id for task in dag.tasks if task.trigger_rule == "all_done"] == ["b.unit_test"]


@pytest.mark.parametrize(
    ("arguments", "tasks"),
    [
        ({"select": "b"}, "b b.test b.unit_test"),
        ({"select": "a c"}, "a c"),
        ({"select": "test_type:unit"}, "b.unit_test"),
        ({"select": "b,resource_type:unit_test"}, "b.unit_test"),
        ({"select": "u"}, "b.unit_test"),
        ({"exclude": "tag:slow"}, "a b b.test c"),
        ({"overrides": {"u": {"enabled": False}}}, "a b b.test c"),
        ({"tests": False}, "a b c"),
    ],
)
def test_selection(tmp_path, arguments, tasks):
    assert sorted(parse(tmp_path, CHAIN, **arguments).task_ids) == tasks.split()
