"""The part of dbt's Jinja that needs no project."""
