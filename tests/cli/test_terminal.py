"""What templates and projects say while a command runs."""

import json

import pytest

from tests.support.cli import incremental
from tests.support.projects import DBT, write

TALKING = """{{ config(materialized='table') }}
    {{ log('only for debugging') }}{{ log('the key is ' ~ env_var('SHOP_PASSWORD'), info=true) }}
    {{ exceptions.warn('100% odd') }} select 1 as id"""


@pytest.mark.parametrize("command", ["run", "plan", "compile"])
def test_it_reaches_the_standard_error_without_secrets_or_airflow_s_log(db, tmp_path, capfd, monkeypatch, command):
    monkeypatch.setenv("SHOP_PASSWORD", "not-for-the-terminal")
    files = {"models/talking.sql": TALKING, "models/schema.yml": "models: [{name: removed}]"}
    folder = ("--project-dir", str(write(tmp_path, DBT | files)), "--conn-id", "warehouse", "--schema", "dw")
    ended = incremental(capfd, command, *folder, "--output", "json")
    lines = ended.err.splitlines()
    assert "the key is ***" in lines and "Warning: 100% odd" in lines
    assert [line for line in lines if line.startswith("Warning: ") and "removed" in line]
    assert "debugging" not in ended.err and "[info" not in ended.err
    assert [each["target"] for each in json.loads(ended.out)] == ["dw.talking"]
