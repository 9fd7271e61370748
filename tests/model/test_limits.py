"""Jinja that loops or grows without end, and errors that would quote too much."""

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.model.jinja.dbt.helpers import HELPERS
from airflow_incremental.model.jinja.limits import budget
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.project.project import Project
from tests.support.projects import write

STEPS, HANDLED, SIZE, DIGITS = "steps", "characters in all", "makes a value of more than", "digits"
NESTED = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"
HUGE = 10**12


def render(source):
    return Template.load(source).render(HELPERS)


def repeated(start, step):
    return f"{{% set n = namespace(v={start}) %}}{{% for _ in range(200) %}}{{% set n.v = {step} %}}{{% endfor %}}"


@pytest.fixture
def small_budget(monkeypatch):
    for name in ("MAX_STEPS", "MAX_SIZE", "MAX_HANDLED"):
        monkeypatch.setattr(budget, name, getattr(budget, name) // 50)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (NESTED, STEPS),
        ("{% set r = range(9999) %}{% for a in r %}{% for b in r if false %}{% endfor %}{% endfor %}", STEPS),
        ("{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}", STEPS),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "keeps calling itself"),
        ("{% for n in [40] recursive %}{% if n %}{{ loop([n - 1, n - 1]) }}{% endif %}{% endfor %}", STEPS),
        ("{% set l = [1] %}{% for n in l %}{% do l.append(n) %}{% endfor %}", STEPS),
        ("{% set l = [1] %}{% for n in l %}{% if -n not in l %}{% do l.append(n) %}{% endif %}{% endfor %}", HANDLED),
        ("{% set l = [1] %}{% for n in range(99) %}{% do l.extend(l) %}{% endfor %}", SIZE),
        ("{% set l = [] %}{% for n in range(999) %}{% do l.append('x' * 99999) %}{% endfor %}", HANDLED),
        ("{% set s = 'x' * 99999 %}{% for n in range(999) %}{% set t = s[1:] %}{% endfor %}", HANDLED),
        ("{% set s %}{% for n in range(9999) %}" + "x" * 99 + "{% endfor %}{% endset %}", SIZE),
        (repeated("'x'", "n.v ~ n.v"), SIZE),
        (repeated("[1]", "n.v + n.v"), SIZE),
        (repeated("'x'", "n.v | replace('x', 'xx')"), SIZE),
        (repeated("'\\''", "n.v | literal"), SIZE),
        (repeated("2", "n.v * n.v"), DIGITS),
        (repeated("1", "[n.v, n.v]") + "{{ n.v }}", SIZE),
        (repeated("1", "{'a': n.v, 'b': n.v}") + "{{ tojson(n.v) }}", SIZE),
        ("{{ modules.itertools.count() | list }}", STEPS),
        ("{{ modules.itertools.cycle([1]) | sum }}", STEPS),
        ("{{ -1 in modules.itertools.count() }}", STEPS),
        ("{{ zip(modules.itertools.repeat(1)) }}", STEPS),
        ("{{ modules.itertools.permutations(range(30)) | max }}", HANDLED),
        ("{{ 9 ** (9 ** 99) }}", DIGITS),
    ],
)
def test_what_does_not_end_is_refused(small_budget, source, message):
    with pytest.raises(IncrementalError, match=message) as caught:
        render(source)
    assert not caught.value.retryable


@pytest.mark.parametrize(
    "expression",
    [
        f"'x' * {HUGE}",
        f"{HUGE} * [1]",
        f"'x' | center({HUGE})",
        f"'x' | center(width={HUGE})",
        f"['x'] | map('center', {HUGE}) | list",
        f"'x'.ljust({HUGE})",
        f"'1'.zfill({HUGE})",
        f"'a\\nb' | indent({HUGE})",
        "('\\t' * 999999).expandtabs(999999)",
        f"'%{HUGE}d' % 1",
        f"'%*d' % ({HUGE}, 1)",
        f"'%.{HUGE}f' | format(1)",
        f"'{{:>{HUGE}}}'.format(1)",
        f"'{{:>{{w}}}}'.format(1, w={HUGE})",
        "('{0}' * 99999).format('x' * 9999999)",
        "range(99999) | map('string') | join('x' * 9999999)",
        "('x' * 9999999).join('y' * 99999)",
        "('x' * 999999).replace('x', 'y' * 999999)",
        "modules.re.sub('x', 'y' * 9999999, 'x' * 99999)",
        "('x ' * 99999) | wordwrap(1, wrapstring='y' * 9999999)",
        f"[1] | batch({HUGE}, 0) | list",
        f"[1] | slice({HUGE}) | list",
        f"[1] | tojson({HUGE})",
        f"1 | round({HUGE}, 'ceil')",
        f"lipsum({HUGE})",
        f"modules.itertools.product([1], repeat={HUGE})",
    ],
)
def test_a_huge_value_is_refused_before_it_is_made(expression):
    with pytest.raises(IncrementalError, match=f"line 1 of the query: the Jinja {SIZE} 10,000,000 characters"):
        render(f"{{{{ {expression} }}}}")


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{% set l = [1] %}{% for n in l %}{{ n }}{% do l.append(n + 1) if n < 3 %}{% endfor %}", "123"),
        ("{% for n in [1, 2, 3] if n > 1 %}{{ loop.revindex }}{% endfor %}", "21"),
        ("{{ modules.itertools.islice(modules.itertools.count(), 3) | join('-') }}", "0-1-2"),
        ("{{ '%s %05d' % ('a', 10 ** 12) }} {{ '{} {:,}'.format('b', 10 ** 9) }}", "a 1000000000000 b 1,000,000,000"),
        ("{{ modules.datetime.date(2024, 1, 2).replace(2025, 2, 3) }}", "2025-02-03"),
        ("{{ (10 ** 12 / 7) | round(1) }} {{ 2 ** -1 }} {{ 1 ** (10 ** 12) }}", "142857142857.1 0.5 1"),
        ("{{ '{{a:20240101}} %20240101 {}'.format(1) }}", "{a:20240101} %20240101 1"),
        ("{{ '%%20240101 %s' % 1 }}", "%20240101 1"),
        ("{{ [1, 2] | batch(10 ** 9) | list }}", "[[1, 2]]"),
        (f"{{% if false %}}{{{{ 'x' * {HUGE} }}}}{{{{ 'x' | center({HUGE}) }}}}{{% endif %}}fine", "fine"),
    ],
)
def test_what_ends_is_as_in_jinja(source, text):
    assert render(source) == text


def test_options_that_are_computed_from_constants_are_known_before_rendering():
    template = Template.load(f"{{{{ config(lookback=2 * 3, tags=['a'] + ['b'], alias='x' * {HUGE}) }}}}")
    assert template.constant_config() == ({"lookback": 6, "tags": ["a", "b"], "alias": None}, False)


@pytest.mark.parametrize("place", ["sql", "pre_hook", "incremental_predicates"])
def test_a_run_names_the_place(db, run, small_budget, place):
    model = {"sql": "select 1 as id", "unique_key": "id"}
    run(**model)
    with pytest.raises(IncrementalError, match=r"cannot render line 2 of .*: the Jinja takes more than 20,000 steps"):
        run(**{**model, place: f"select 1 as id\n{NESTED}"})


def test_templates_within_a_template_share_its_budget(run, small_budget):
    inner = "{% for n in range(999) %}{% endfor %}"
    with pytest.raises(IncrementalError, match=STEPS):
        run(f"{{% for n in range(999) %}}{{{{ render({inner!r}) }}}}{{% endfor %}} select 1 as id", unique_key="id")


def parse(folder, files):
    macro = f"{{% macro spin() %}}{NESTED}{{% endmacro %}}"
    files = {"dbt_project.yml": "name: shop", "macros/spin.sql": macro, "models/fine.sql": "select 1", **files}
    return Project(write(folder, files), {"name": "warehouse", "schema": "dw"})


@pytest.mark.parametrize(
    "files",
    [
        {"models/a.sql": "select {{ spin() }}"},
        {"models/a.sql": "select 1 {% if is_incremental() and true %}{{ spin() }}{% endif %}"},
        {"models/a.sql": "select 1", "models/a.yml": f"models: [{{name: a, config: {{alias: '{NESTED}'}}}}]"},
    ],
)
def test_in_a_project_only_the_model_is_refused(tmp_path, small_budget, files):
    project = parse(tmp_path, files)
    assert len(project.steps("fine", None)) == 1
    with pytest.raises(IncrementalError, match=STEPS):
        project.steps("a", None)


def test_parsing_stops_at_the_second_model_that_does_not_end(tmp_path, small_budget):
    with pytest.raises(IncrementalError, match=r"^b: .*macros/spin\.sql: the Jinja takes more than"):
        parse(tmp_path, {f"models/{name}.sql": "select {{ spin() }}" for name in "abc"})


@pytest.mark.parametrize(
    ("sql", "fault"),
    [
        ("select 1 as id,\n'{{ 'never closed\\n' * 69000 }}", "at line 2 of the query"),
        ("select 1 as id, 'a' '{{ 'x' * 900000 }}'", "syntax error at or near"),
        ("select '{{ 'x' * 900000 }}'::int as id", "invalid input syntax for type integer"),
        ("{{ exceptions.raise_compiler_error('x' * 900000) }}", "cannot render line 1"),
        ("{{ config(on_schema_change='x' * 900000) }} select 1 as id", "on_schema_change"),
    ],
)
def test_an_error_quotes_only_an_excerpt(db, run, sql, fault):
    with pytest.raises(IncrementalError, match=fault) as caught:
        run(sql, unique_key="id")
    stored = db.column("select error from _incremental_runs") if db.tables() else []
    assert max(map(len, [str(caught.value), repr(caught.value), *stored])) < 10_000


def test_shortening_an_error_lays_no_part_of_a_secret_open(db, run, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "qz" * 50)
    with pytest.raises(IncrementalError, match="characters left out") as caught:
        run("select 1 as id, 'a' '{{ (env_var('SHOP_PASSWORD') ~ ' ') * 5000 }}'", unique_key="id")
    start = str(caught.value).partition("left out")[0] + db.value("select error from _incremental_runs")[:1100]
    assert "qz" not in start
