"""What Postgres did for each statement of a run, from the plans that auto_explain sends to the client."""

import json

from airflow_incremental.postgres.session import Session

_SETTINGS = {"min_duration": 0, "analyze": "on", "timing": "off", "format": "json", "level": "notice"}


def record_plans(monkeypatch):
    """Return a list that receives the plan of each statement from now on."""
    settings = " ".join(f"-c auto_explain.log_{name}={value}" for name, value in _SETTINGS.items())
    monkeypatch.setenv("PGOPTIONS", f"-c session_preload_libraries=auto_explain {settings}")
    plans, fetch = [], Session._fetch

    def fetch_with_plans(session, *arguments):
        notices = session._driver.notices = []
        found = fetch(session, *arguments)
        # A statement that is only explained has no figures.
        plans.extend(json.loads(notice.partition("plan:")[2]) for notice in notices if '"Actual Loops"' in notice)
        return found

    monkeypatch.setattr(Session, "_fetch", fetch_with_plans)
    return plans


def nodes(node):
    yield node
    for child in node.get("Plans", ()):
        yield from nodes(child)


def rows_handled(plan):
    """The most rows that any one step of the plan gave or threw away."""
    counts = ("Actual Rows", "Rows Removed by Filter", "Rows Removed by Join Filter")
    return max(sum(node.get(name, 0) for name in counts) * node["Actual Loops"] for node in nodes(plan["Plan"]))
