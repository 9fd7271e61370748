"""The table ``_incremental_runs``: writing it, and reading it back."""
