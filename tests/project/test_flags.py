"""The flags of dbt_project.yml."""

import pytest

from airflow_incremental import IncrementalError
from tests.support.projects import model, parse, waits


def flagged(flags, files=()):
    return {"dbt_project.yml": f"name: shop\nflags:\n  {flags}", "models/a.sql": model(), **dict(files)}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("send_anonymous_usage_stats: false", "warning"),
        ("warn_error: true", "error"),
        ("warn_error_options: {error: all}", "error"),
        ("warn_error_options: {include: [NoNodeForYamlKey], silence: }", "error"),
        ("warn_error_options: {error: [LogTestResult, Deprecations]}", "warning"),
        ("warn_error_options: {include: '*', exclude: [NoNodeForYamlKey]}", "warning"),
        ("warn_error_options: {error: all, silence: [NoNodeForYamlKey]}", "silence"),
    ],
)
def test_yaml_about_a_missing_model_is_as_grave_as_the_flags_say(tmp_path, caplog, flags, expected):
    files = flagged(flags, {"models/t.yml": "models:\n- name: gone"})
    message = "line 2 of models/t.yml describes the model gone, which does not exist"
    if expected == "error":
        with pytest.raises(IncrementalError, match=f"{message}.*\n.*warn_error.* at line 3 of dbt_project.yml"):
            parse(tmp_path, files)
    else:
        assert waits(parse(tmp_path, files)) == {"a": []}
        assert (message in caplog.text) == (expected == "warning")


@pytest.mark.parametrize(
    "flags", ["warn_error: 3", "warn_error_options: all", "warn_error_options: {eror: all}", "indirect_selection: lazy"]
)
def test_a_flag_with_a_bad_value_fails_by_name(tmp_path, flags):
    with pytest.raises(IncrementalError, match=f"{flags.partition(':')[0]} at line 3 of dbt_project.yml cannot be"):
        parse(tmp_path, flagged(flags))


@pytest.mark.parametrize(("flags", "fails"), [("warn_error: false", False), ("warn_error_options: {error: all}", True)])
def test_a_template_s_own_warning_may_fail_its_model(cli, flags, fails):
    done = cli(flagged(flags, {"models/a.sql": "{{ exceptions.warn('few rows') }} select 1 as id"}))
    assert (done.failed, "a" in done.results) == (fails, not fails)
    assert ("few rows" in done.log and "JinjaLogWarning" in done.log) == fails


@pytest.mark.parametrize("is_on", [False, True])
def test_the_flags_that_change_what_a_model_selects(db, build, is_on):
    flags = f"enable_truthy_nulls_equals_macro: {is_on}\n  require_ref_searches_node_package_before_root: {is_on}"
    files = {
        "dbt_packages/kit/dbt_project.yml": "name: kit",
        "dbt_packages/kit/models/a.sql": "{{ config(alias='own') }} select 2 as id",
        "dbt_packages/kit/models/b.sql": "select id, {{ dbt.equals('null::int', 'null') }} as same from {{ ref('a') }}",
    }
    build(flagged(flags, files))
    assert db.rows("select * from dw.b") == [(2, True) if is_on else (1, None)]
