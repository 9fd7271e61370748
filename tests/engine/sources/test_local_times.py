"""Microbatch on the local times that MySQL and SQLite hold, whose connections say nothing of their zone."""

from datetime import datetime, timedelta, timezone

import pytest


@pytest.mark.parametrize("app", ["mysql", "sqlite"], indirect=True)
def test_rows_arrive_from_the_west_and_from_the_east(db, app, pull):
    now = datetime.now(timezone.utc).replace(tzinfo=None, microsecond=0)
    model = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "hour"}
    app.execute("create table src (at datetime)")
    for total, hours in enumerate((0, -4, 3), start=1):
        app.execute(f"insert into src values ('{now + timedelta(hours=hours)}')")
        pull(**model, begin=now - timedelta(hours=5))
        assert db.value("select count(*) from t") == total
