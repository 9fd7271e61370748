"""The scripts that make the example DAGs' sources."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.paths import ROOT


@pytest.mark.parametrize(
    ("first", "second"), [("orders", "visits"), ("visits", "orders"), ("orders", "orders"), ("visits", "visits")]
)
def test_two_dags_make_their_sources_at_once(db, first, second):
    first, second = ((ROOT / f"dags/sql/create_raw_{name}.sql").read_text() for name in (first, second))
    under_way = db.begin(first)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(db.connect(autocommit=True).cursor().execute, second)
        db.wait_for(
            "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
        )
        under_way.commit()
        waiting.result()
