"""The task instance behind a run, which makes retries and clears safe."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """
    One try of an Airflow task instance.

    :param run_key: the same for every try and clear of one DAG run, and for no other.
    :param rebuild_key: the same for all the DAG runs that share one request to rebuild.
    """

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int
    run_key: str
    rebuild_key: str

    @property
    def is_backfill(self) -> bool:
        """Whether its DAG run is one of an Airflow backfill's, which alone share a request."""
        return self.rebuild_key != self.run_key
