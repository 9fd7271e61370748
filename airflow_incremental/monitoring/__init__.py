"""The state of every table, from Airflow's metadata and the tables' history. The page and the command line show it."""
