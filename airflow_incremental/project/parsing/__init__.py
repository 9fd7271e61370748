"""While the DAG is parsed, without a database: each node's config, table and parents."""
