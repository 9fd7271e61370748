"""What a table needs beside its rows: columns, indexes, partitions, grants, checks and hooks."""
