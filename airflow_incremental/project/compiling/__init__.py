"""In a task, with a database: a node's SQL and options."""
