"""Letting time pass for a checkpoint's margin, by dating its passes back."""

import json


def let_time_pass(db, minutes, schema="public"):
    for number, resume in db.rows(f"select id, resume from {schema}._incremental_runs where resume ? 'margin'"):
        for each in resume["margin"]["passes"]:
            each[0] -= minutes * 60
        db.execute(f"update {schema}._incremental_runs set resume = %s where id = %s", [json.dumps(resume), number])


def close_margin(db, schema="public"):
    """As if an idle run had been made hours after the last one."""
    db.execute(f"update {schema}._incremental_runs set resume = jsonb_set(resume, '{{margin,passes}}', '[]')")
