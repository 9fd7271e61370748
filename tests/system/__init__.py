"""Tests through a running Airflow, an installed package, or the demo."""
