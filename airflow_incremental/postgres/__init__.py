"""Postgres itself: names, types, the catalog, locks and cancelling. Knows nothing of models."""
