"""Knowing which rows of a model's sources have changed since its last run, and whether its table was edited."""

from airflow_incremental.engine.auto.capture.installing import install
from airflow_incremental.engine.auto.capture.logs import SourceLog
from airflow_incremental.engine.auto.capture.pruning import prune
from airflow_incremental.engine.auto.capture.reading import Reading, finish, look
from airflow_incremental.engine.auto.capture.schema import drop_stages, make_private, private_schema, stage_name
from airflow_incremental.engine.auto.capture.trees import Needs

__all__ = [
    "Needs",
    "Reading",
    "SourceLog",
    "drop_stages",
    "finish",
    "install",
    "look",
    "make_private",
    "private_schema",
    "prune",
    "stage_name",
]
