"""Changing a table, and keeping what hangs on it."""
