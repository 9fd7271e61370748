"""dbt's ``--select``, ``--exclude`` and ``--selector``."""
