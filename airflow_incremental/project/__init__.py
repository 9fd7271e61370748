"""A folder of models, or a dbt project, read into a graph."""
