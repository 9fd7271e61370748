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
