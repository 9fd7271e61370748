"""Refusing a query with ``{{ checkpoint }}`` that would go wrong if that were moved back over the margin."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query
from airflow_incremental.errors import IncrementalError

_WAY_OUT = "or set lookback=0 to read only from the checkpoint on, which misses rows that come late."


def check(run: Run, query: Query, *, is_row_by_row: bool) -> None:
    """:param is_row_by_row: the query neither groups nor ranks."""
    if not query.rendered.filters_itself or run.options.lookback is not None:
        return
    words, printed = (
        [token.text.lower() for token in run.source.quoting.tokens(sql)]
        for sql in (query.rendered.sql, str(query.rendered.context["checkpoint"]))
    )
    places = [at for at in range(1, len(words)) if words[at : at + len(printed)] == printed]
    if any(_is_limited(words[at:]) for at in places):
        raise IncrementalError(
            "the query has a LIMIT after {{ checkpoint }}, so reading the latest rows again would keep new ones out.",
            f"Remove the LIMIT, {_WAY_OUT}",
        )
    # With >=, the query has always had to bear a row that it has seen before.
    is_strict = any(words[at - 1] == ">" for at in places)
    if is_strict and (not (query.key or is_row_by_row) or run.is_read_by(query.rendered)):
        raise IncrementalError(
            "the query combines the rows above {{ checkpoint }}, so reading some again could count them twice.",
            f"Use incremental_strategy='auto', or compare with >= if a row may be read twice, {_WAY_OUT}",
        )


def _is_limited(words: Sequence[str]) -> bool:
    """Whether the SELECT in which these words begin, or one around it, ends with a limit of several rows."""
    depth = 0
    for word, following in pairwise(words):
        depth = max(depth + (word == "(") - (word == ")"), 0)
        if not depth and word in ("limit", "first", "next") and following.isdigit() and int(following) > 1:
            return True
    return False
