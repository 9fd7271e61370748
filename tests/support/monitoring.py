"""Tables as the page judges them from a real database, given the tasks that Airflow would know."""

from contextlib import nullcontext
from unittest.mock import patch

from airflow_incremental.engine.history.reader import Audience
from airflow_incremental.monitoring import overview, writers
from airflow_incremental.monitoring.dags import Dag, ModelTask
from airflow_incremental.monitoring.targets import Target
from airflow_incremental.monitoring.writers import TaskFilter, Writer

BY_HAND = '{"__type": "airflow.timetables.simple.NullTimetable", "__var": {}}'


def writer(instance, after=None, **more):
    """The task of an instance. `after` names another task of its DAG, which loads a table of that name."""
    models = [ModelTask(after, {"conn_id": "warehouse", "target": f"public.{after}"})] if after else []
    return Writer(
        Dag("dag", BY_HAND, models), instance.task_id if instance else "task", instance, None, False, [], **more
    )


def tables(writers_by_table):
    found = [(Target("warehouse", *name.split(".")), each) for name, own in writers_by_table.items() for each in own]
    with patch.object(overview, "create_session", nullcontext), patch.object(writers, "find", lambda *_: found):
        return overview.tables(Audience(), TaskFilter())
