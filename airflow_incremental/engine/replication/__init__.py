"""Copying the tables of a source schema, each by an ordinary run."""
