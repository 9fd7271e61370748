"""Knowing which rows of a model's sources have changed since its last run, and whether its table was edited."""

from airflow_incremental.engine.auto.capture.installing import install
from airflow_incremental.engine.auto.capture.logs import SourceLog
from airflow_incremental.engine.auto.capture.pruning import prune
from airflow_incremental.engine.auto.capture.reading import Reading, finish, look
from airflow_incremental.engine.auto.capture.schema import drop_intermediates, intermediate_name, make_private
from airflow_incremental.engine.auto.capture.trees import Needs

__all__ = [
    "Needs",
    "Reading",
    "SourceLog",
    "drop_intermediates",
    "finish",
    "install",
    "intermediate_name",
    "look",
    "make_private",
    "prune",
]
