"""Keeping a table equal to any query, at the cost of what changed."""
