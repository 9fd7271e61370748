from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent

from airflow.sdk import DAG

from airflow_incremental import IncrementalTaskGroup

FILES = {
    "dbt_project.yml": """
        name: shop
        on-run-end: |
          create table dw.ended as select '{{ invocation_id }}' as id, json_build_object(
          {% for result in results %}
            '{{ result.node.name }}', '{{ result.status }} {{ result.timing | length }}',
          {% endfor %}
          'command', '{{ flags.WHICH }}') as results""",
    "models/a.sql": "select null::int as n, '{{ invocation_id }}' as id",
    "models/b.sql": "select * from {{ ref('a') }}",
    "models/tests.yml": "models: [{name: a, columns: [{name: n, tests: [unique, not_null]}]}]",
    "models/c.sql": "select 1 as n",
    "models/unit.yml": "unit_tests: [{name: two, model: c, given: [], expect: {rows: [{n: 2}]}}]",
    "models/sources.yml": """
        sources:
        - name: raw
          freshness: {error_after: {count: 1, period: day}}
          tables: [{name: old, loaded_at_query: "select now() - interval '2 days'"}]""",
}

with DAG("failing_project", default_args={"conn_id": "warehouse", "retries": 1}), TemporaryDirectory() as folder:
    Path(folder, "models").mkdir()
    for name, text in FILES.items():
        Path(folder, name).write_text(dedent(text))
    IncrementalTaskGroup("shop", project_dir=folder, schema="dw")
