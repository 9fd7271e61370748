"""One run of one model. Start reading at ``run.py``. Imports no Airflow."""
