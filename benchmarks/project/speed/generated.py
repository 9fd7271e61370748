"""Projects to time."""

import json
from pathlib import Path

from benchmarks.peers import dbt_runner

LINK = """
{{{{ config(materialized='incremental', unique_key='id', incremental_strategy='merge') }}}}
select id, amount + 1 as amount, updated_at from {{{{ {parent} }}}}
{{% if is_incremental() %}} where updated_at > (select max(updated_at) from {{{{ this }}}}) {{% endif %}}
"""
MACROS = """
{% macro surrogate_key(columns) %}{{ return(adapter.dispatch('surrogate_key')(columns)) }}{% endmacro %}
{% macro default__surrogate_key(columns) %}
    {% set parts = [] %}
    {% for column in columns %}{% do parts.append("coalesce(" ~ column ~ "::text, '')") %}{% endfor %}
    {{ dbt.hash(dbt.concat(parts)) }}
{% endmacro %}
"""
CALLS_A_MACRO = """
select {{{{ surrogate_key(['a.id', 'b.amount']) }}}} as key, a.*
from {{{{ {parent} }}}} a join {{{{ ref('m0') }}}} b using (id)
"""
# A var in a loop is something that only Jinja itself can work out.
NEEDS_JINJA = """
select id, updated_at, {{% for n in var('steps', [1, 2]) %}} amount + {{{{ n }}}} as plus_{{{{ n }}}}, {{% endfor %}}
    amount from {{{{ {parent} }}}}
"""


def chain(folder: Path, url: str, schema: str, length: int) -> None:
    """Incremental models, each reading the one before."""
    project = dbt_runner.Project(folder, url, schema, {"raw": ["src"]})
    for n in range(length):
        project.write_model(f"m{n}", LINK.format(parent=f"ref('m{n - 1}')" if n else "source('raw', 'src')"))


def large(folder: Path, size: int) -> None:
    """Of ten models, three call a macro and one needs Jinja's compiler. Each has two tests."""
    project = dbt_runner.Project(folder, "postgresql://unused/unused", "unused", {"raw": ["src"]})
    (folder / "macros").mkdir()
    (folder / "macros" / "keys.sql").write_text(MACROS)
    kinds = [*[LINK] * 6, *[CALLS_A_MACRO] * 3, NEEDS_JINJA]
    for n in range(size):
        project.write_model(f"m{n}", kinds[n % 10].format(parent=f"ref('m{n // 2}')" if n else "source('raw', 'src')"))
    columns = [{"name": "id", "description": "The key.", "data_tests": ["unique", "not_null"]}]
    for start in range(0, size, 50):
        models = [{"name": f"m{n}", "columns": columns} for n in range(start, min(start + 50, size))]
        (folder / "models" / f"from_{start}.yml").write_text(json.dumps({"models": models}))
