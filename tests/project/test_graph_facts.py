"""What packages that examine a project read in `graph`."""

from tests.project.test_run_context import kept, project
from tests.support.projects import model

DESCRIBED = """
    sources:
    - name: raw
      tables:
      - {name: events, columns: [{name: id, tests: [{relationships: {name: known, to: ref('a'), field: id}}]}]}
      - {name: timed, loaded_at_field: at, freshness: {warn_after: {count: 1, period: day}}}
      - {name: exempt, identifier: Exempt, config: {freshness: null}}
    models:
    - name: a
      deprecation_date: '2999-01-02T00:00:00Z'
      config: {contract: {enforced: true}}
      columns: [{name: id, data_type: int, constraints: [{type: not_null}]}]
    - {name: b, columns: [{name: id, tests: [{relationships: {name: linked, to: ref('a'), field: id}}]}]}
    exposures: [{name: board, type: dashboard, owner: {name: Al}, depends_on: ["ref('a')", "ref('a')"]}]
    semantic_models: [{name: sales, model: "ref('a')", measures: [{name: total, agg: count}]}]
    metrics:
    - {name: week, label: W, type: cumulative, filter: id > 0, type_params: {measure: total, window: 7 days}}
    - {name: share, label: S, type: ratio, type_params: {numerator: week, denominator: {name: week, alias: w}}}"""


def test_what_yaml_leaves_out_is_spelt_out(build, db):
    models = {"models/a.sql": model(config="materialized='table'"), "models/b.sql": model("a")}
    build({**project("{% do store('graph', graph) %}"), **models, "models/t.yml": DESCRIBED}, "--select a")
    found = {each["name"]: each for section in kept(db)["graph"].values() for each in section.values()}
    assert [found[name]["contract"]["enforced"] for name in "ab"] == [True, False]
    assert [found[name]["deprecation_date"] for name in "ab"] == ["2999-01-02T00:00:00+00:00", None]
    assert found["a"]["columns"]["id"]["constraints"][0]["to_columns"] == []
    assert found["linked"]["depends_on"]["nodes"] == ["model.shop.a", "model.shop.b"]
    assert found["known"]["depends_on"]["nodes"] == ["source.shop.raw.events", "model.shop.a"]
    assert found["board"]["depends_on"]["nodes"] == ["model.shop.a"]
    assert found["events"]["config"]["freshness"]["warn_after"]["count"] is None
    assert found["timed"]["config"]["freshness"]["error_after"] == {"count": None, "period": None}
    assert found["exempt"]["relation_name"].endswith('."raw"."Exempt"')
    assert found["exempt"]["freshness"] is None
    week, share = (found[name]["type_params"] for name in ("week", "share"))
    assert (week["measure"]["name"], week["measure"]["alias"], week["numerator"]) == ("total", None, None)
    assert week["cumulative_type_params"]["window"] == {"count": 7, "granularity": "day"}
    assert found["week"]["filter"] == {"where_filters": [{"where_sql_template": "id > 0"}]}
    assert (share["numerator"]["name"], share["denominator"]["alias"]) == ("week", "w")


def test_a_key_of_another_kind_of_node_prints_as_nothing(build, cli, db):
    query = "select {{ dbt.string_literal(graph.nodes['seed.shop.codes'].KEY if execute else '') }} as value"
    files = {**project("select 1"), "seeds/codes.csv": "code\n1\n"}
    for key in ("deprecation_date", "access", "column_name", "config.severity"):
        build({**files, "models/a.sql": query.replace("KEY", key)})
        assert db.column("table dw.a") == [""]
    assert "no attribute 'acess'" in cli({"models/a.sql": query.replace("KEY", "acess")}).log
