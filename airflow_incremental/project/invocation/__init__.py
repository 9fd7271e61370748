"""What the tasks of one DAG run share, as the threads of one dbt command do."""
