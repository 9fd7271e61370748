"""What the words of a MySQL or SQLite query tell about its columns. No parser of ours knows all of their syntax."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from airflow_incremental.postgres.names import Name

_COMBINING = {"join", "group", "distinct", "over", "union", "intersect", "except", "limit", "having"}
_NAME = r"(?:(?!current_|utc_|localtime)[a-z_]\w*|`[^`]*`)"
_COPIED = re.compile(rf"(?:{_NAME} \. )*(?:\*|{_NAME}(?: as \S+)?)")


def copied_columns(words: Sequence[str], names: Iterable[Name]) -> set[Name]:
    """The columns that come as they are from the rows of one table. A query that does more has none."""
    words = [word.lower() for word in words]
    if (words.count("select"), words.count("from")) != (1, 1) or _COMBINING.intersection(words):
        return set()
    listed, rest = words[words.index("select") + 1 : words.index("from")], words[words.index("from") :]
    if "," in (rest[: rest.index("where")] if "where" in rest else rest):
        return set()
    items: list[list[str]] = [[]]
    depth = 0
    for word in listed:
        depth += (word == "(") - (word == ")")
        if word == "," and not depth:
            items.append([])
        else:
            items[-1].append(word)
    computed = [item for item in items if not _COPIED.fullmatch(" ".join(item))]
    # Without an alias, a computed column is named by its own text.
    taken = {item[-1].strip("`\"'") for item in computed}
    return {name for name in names if not computed or (name.text.isidentifier() and name.text.lower() not in taken)}
