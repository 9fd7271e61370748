"""When a table that its DAG's schedule should keep fresh counts as stale."""

from __future__ import annotations

import json
import logging
from datetime import datetime
from functools import lru_cache

import pendulum
from airflow.timetables.base import TimeRestriction

from airflow_incremental.internals import decode_timetable

# The first may simply be running now.
_MISSED_RUNS = 2

log = logging.getLogger(__name__)


def stale_at(timetable: str, last_success: datetime) -> datetime | None:
    """
    When the second scheduled run after that success comes due. None if the DAG does not run by the clock.

    :param timetable: serialized, as JSON.
    """
    # Tables of one DAG finish within a few minutes, and a cron expression is slow to step through.
    return _stale_at(timetable, last_success.replace(second=0, microsecond=0))


@lru_cache(maxsize=4096)
def _stale_at(serialized: str, since: datetime) -> datetime | None:
    try:
        timetable = decode_timetable(json.loads(serialized))
        if not timetable.periodic:
            return None
        restriction = TimeRestriction(earliest=pendulum.instance(since).in_timezone("UTC"), latest=None, catchup=True)
        run, due = None, set[datetime]()
        for _ in range(_MISSED_RUNS + 1):
            if not (run := timetable.next_dagrun_info_v2(last_dagrun_info=run, restriction=restriction)):
                break
            # The run of the interval before this one came due at its start.
            due |= {moment for moment in (*(run.data_interval or ()), run.run_after) if moment > since}
    except Exception:
        # A timetable can be anybody's code.
        log.exception("Could not work out a DAG's schedule")
        return None
    return sorted(due)[_MISSED_RUNS - 1] if len(due) >= _MISSED_RUNS else None
