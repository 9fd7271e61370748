"""Descriptions as comments."""

from tests.support.projects import model, parse

PERSIST = "{+persist_docs: {relation: true, columns: true}}"
PROJECT = {
    "dbt_project.yml": f"name: shop\nvars: {{team: sales}}\nmodels: {PERSIST}\nseeds: {PERSIST}\nsnapshots: {PERSIST}"
}
ODD = "it's 100% \\ $dbt_comment_literal_block$; --"


def comments(db, name):
    return db.rows(f"select obj_description(oid), col_description(oid, 1) from pg_class where relname = '{name}'")[0]


def described(name, text="{{ doc('about') }}", column=ODD):
    return f"""
- name: {name}
  description: >-
    {text}
  columns:
  - name: ID
    description: >-
      {column}"""


def test_every_kind_of_relation(db, build):
    kinds = ("table", "view", "materialized_view", "incremental")
    snapshot = model(config="unique_key='id', strategy='check', check_cols='all'")
    models = "".join(described(f"a_{kind}") for kind in kinds)
    files = {
        **{f"models/a_{kind}.sql": model(config=f"materialized='{kind}'") for kind in kinds},
        "seeds/a_seed.csv": "id\n1",
        "snapshots/s.sql": f"{{% snapshot a_snapshot %}} {snapshot} {{% endsnapshot %}}",
        "models/all.yml": f"models:{models}\nseeds:{described('a_seed')}\nsnapshots:{described('a_snapshot')}",
    }
    for about in ("First", "Then"):
        build(PROJECT | files | {"models/docs.md": f"{{% docs about %}}\r\n{about}\r\nline\r\n{{% enddocs %}}"})
        found = {comments(db, f"a_{kind}") for kind in (*kinds, "seed", "snapshot")}
        assert found == {(f"{about}\nline", ODD)}


def test_only_what_is_asked_for(db, build):
    files = {
        "models/m.sql": model(config="persist_docs={'columns': true}"),
        "models/m.yml": "models:"
        + described("m", column="{{ doc('kit', 'id') }} {{ var('team') }}")
        + "\n  - name: xy",
        "dbt_packages/kit/dbt_project.yml": "name: kit\ndocs-paths: [words]",
        "dbt_packages/kit/words/id.md": "{% docs id %}{% raw %}{{ x }}{% endraw %}{% enddocs %}",
    }
    assert build(PROJECT | files)["m"]["warnings"] == ["These columns are described, but the view lacks them: xy"]
    assert comments(db, "m") == (None, "{{ x }} sales")
    build({"models/m.yml": "models: [{name: m, columns: [{name: id}]}]"})
    assert comments(db, "m") == (None, None)


def test_a_missing_block_fails_the_run_and_not_the_dag(db, cli, tmp_path):
    files = {"models/m.sql": model(), "models/m.yml": "models:" + described("m")}
    assert parse(tmp_path, PROJECT | files).task_ids == ["m"]
    assert "doc('about') at line 4 of models/m.yml names no docs block" in cli().log
    assert "m" not in db.tables()
