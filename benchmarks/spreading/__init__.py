"""A mapped backfill on CeleryExecutor. `benchmarks/celery_backfill.py` starts it."""
