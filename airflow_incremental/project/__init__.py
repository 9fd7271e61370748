"""
A folder of models, or a dbt project. ``project.Project`` takes it through these steps:

    reading/ -> discovery -> parsing/ -> graph -> selection/ -> steps -> compiling/
"""
