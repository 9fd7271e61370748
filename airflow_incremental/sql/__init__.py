"""Reading Postgres's SQL. Opens no connection."""
