"""Whole projects: compared with dbt, and timed beside Cosmos."""
