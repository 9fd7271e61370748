"""MySQL, MariaDB and SQLite as the source, through their DB-API drivers."""
