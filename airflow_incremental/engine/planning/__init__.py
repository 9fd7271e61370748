"""Choosing a run's mode and its operations, and showing them without running."""
