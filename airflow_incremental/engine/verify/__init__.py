"""Comparing a table with its query by the model's own rules, and rewriting what differs."""
