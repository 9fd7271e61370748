"""A project's checks on its tables: data tests, unit tests and source freshness."""
