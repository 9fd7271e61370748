"""Another Postgres database as the source."""
