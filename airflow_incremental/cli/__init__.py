"""The ``airflow incremental`` commands."""
