"""Seeds: reading a CSV file as dbt does."""
