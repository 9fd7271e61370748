# ruff: noqa: E501
"""selectors.yml, and the methods that select by something other than a name."""

import pytest

from airflow_incremental import IncrementalError
from tests.support.projects import DBT, model, parse

SHOP = {
    **DBT,
    "models/a.sql": model(config="tags='early', meta={'pii': true}"),
    "models/b.sql": model("a", config="tags='daily'"),
    "models/marts/c.sql": model("b", config="tags='daily', materialized='table'"),
    "models/d.sql": model(),
    "tests/a_and_d.sql": model("a", "d"),
    "tests/a_and_b.sql": model("a", "b"),
    "models/t.yml": """
        models:
          - {name: b, group: finance, access: public, columns: [{name: id, tests: [unique]}]}
        exposures:
          - {name: board, depends_on: ["ref('b')", "metric('ratio')"], config: {tags: [shown]}}
        semantic_models:
          - {name: sales, model: "ref('d')", measures: [{name: sum, create_metric: true}, {name: count}]}
        metrics:
          - {name: orders, type: simple, type_params: {measure: {name: count}}}
          - {name: ratio, type: ratio, type_params: {numerator: sum, denominator: orders}}
        saved_queries:
          - {name: daily, query_params: {metrics: [orders]}}""",
}


def picked(folder, files=(), **arguments):
    """The models and the tests that would run."""
    tasks = parse(folder, {**SHOP, **dict(files)}, **arguments).tasks
    return {node.name for task in tasks for node in ([task.node] if hasattr(task, "node") else task._nodes)}


def selectors(definition, more=""):
    early = "- {name: early, definition: 'tag:early'}"
    return {"selectors.yml": f"selectors:\n{early}\n- name: mine\n  definition: {definition}\n{more}"}


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("group:fin*", "b unique_b_id"),
        ("access:public", "b"),
        ("access:protected", "a c d"),
        ("+exposure:board", "a b d"),
        ("1+board", "b"),
        ("1+tag:shown", "b"),
        ("+metric:shop.ratio", "d"),
        ("+semantic_model:sales", "d"),
        ("+saved_query:daily", "d"),
        ("@d", "a b d a_and_d"),
        ("test_type:singular", "a_and_b a_and_d"),
        ("test_type:generic", "unique_b_id"),
        ("test_type:data,config.severity:ERROR", "a_and_b a_and_d unique_b_id"),
        ("test_name:uni*", "unique_b_id"),
        ("config.meta.pii:true", "a"),
        ("config.tags:daily", "b c"),
        ("file:c", "c"),
        ("models\\marts", "c"),
        ("path:models/t.yml", "b unique_b_id"),
        ("package:this,version:none", "a b c d"),
        ("selector:early+1", "a b a_and_b a_and_d"),
    ],
)
def test_methods(tmp_path, select, expected):
    files = {"dbt_project.yml": "name: shop\nflags: {indirect_selection: empty}", **selectors("a")}
    assert picked(tmp_path, files, select=select) == set(expected.split())


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("'+b'", "a b a_and_b a_and_d unique_b_id"),
        ("{tag: early}", "a a_and_b a_and_d"),
        ("{method: fqn, value: c, parents: true, parents_depth: 1, indirect_selection: empty}", "b c"),
        ("{method: fqn, value: c, parents: false, parents_depth: 1}", "c"),
        ("{method: fqn, value: b, indirect_selection: cautious}", "b unique_b_id"),
        ("{method: fqn, value: b, children: true}", "b c a_and_b unique_b_id"),
        ("{method: fqn, value: b, indirect_selection: buildable}", "b unique_b_id a_and_b"),
        ("{method: fqn, value: c, childrens_parents: true, indirect_selection: empty}", "a b c"),
        ("{method: tag, value: daily, exclude: [b]}", "c"),
        ("{union: [c, d, {method: selector, value: early}, {exclude: [d, gone]}]}", "a c a_and_b"),
        ("{intersection: ['tag:daily', {method: config.materialized, value: table}]}", "c"),
        ("{union: [d, {intersection: [a+, {exclude: ['+b']}]}]}", "c d a_and_d"),
        ("{method: tag, value: \"{{ var('tag', 'early') }}\", indirect_selection: empty}", "a"),
    ],
)
def test_definitions(tmp_path, definition, expected):
    assert picked(tmp_path, selectors(definition), selector="mine") == set(expected.split())


@pytest.mark.parametrize(("select", "expected"), [("a", "a"), ("a d", "a d a_and_d")])
def test_cautious_takes_a_test_once_all_its_models_are_selected(tmp_path, select, expected):
    files = {"dbt_project.yml": "name: shop\nflags: {indirect_selection: cautious}"}
    assert picked(tmp_path, files, select=select) == set(expected.split())


def test_the_default_selector_applies_unless_something_else_is_given(tmp_path):
    files = selectors("c", "  default: \"{{ (target.name == 'warehouse') | as_bool }}\"")
    assert picked(tmp_path, files, tests=False) == {"c"}
    assert picked(tmp_path, files, tests=False, target={"name": "dev"}) == set("abcd")
    assert picked(tmp_path, files, tests=False, select="d") == {"d"}
    assert picked(tmp_path, files, tests=False, exclude="d") == set("abc")
    assert picked(tmp_path, files, tests=False, selector="early") == {"a"}


@pytest.mark.parametrize(
    ("definition", "arguments", "expected"),
    [
        ("c", {"selector": "mnie"}, "no selector 'mnie'.\nDid you mean 'mine'"),
        ("c", {"selector": "mine", "select": "a"}, "select and selector cannot be combined"),
        ("tag:none", {"selector": "mine"}, "mine at line 3 of selectors.yml selects nothing"),
        ("state:modified", {"selector": "mine"}, "line 3 of selectors.yml has the unsupported method 'state'"),
        ("{union: [selector:mine]}", {"selector": "mine"}, "refers to itself"),
        ("[a, b]", {"selector": "mine"}, r"cannot read \['a', 'b'\] in the selector mine at line 3 of selectors.yml"),
        ("{union: [a], exclude: [b]}", {"selector": "mine"}, "cannot read"),
        ("{method: fqn, value: a, children: true, children_depth: x}", {"selector": "mine"}, "children_depth in .* cannot be 'x'"),
        ("{method: fqn, value: a, indirect_selection: lazy}", {"selector": "mine"}, "cannot be 'lazy'"),
        ("a\n  default: true\n- {name: other, default: true, definition: b}", {}, "is the default, but so is mine"),
        ("c", {"select": "test_type:genric"}, "Did you mean 'generic'"),
    ],
)  # fmt: skip
def test_a_bad_selector_fails_with_its_place(tmp_path, definition, arguments, expected):
    with pytest.raises(IncrementalError, match=expected):
        picked(tmp_path, selectors(definition), **arguments)


def test_the_command_takes_a_selector(build):
    assert set(build({**SHOP, **selectors("d")}, "--selector mine")) == {"d"}
