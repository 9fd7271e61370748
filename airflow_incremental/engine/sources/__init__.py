"""Where a model's query runs, and how its rows get from there into a table beside the target."""
