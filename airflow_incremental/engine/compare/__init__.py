"""Narrowing a table and its query down to the parts in which they may differ. Judging the rows is left to others."""
