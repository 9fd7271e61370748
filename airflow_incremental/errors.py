"""The one kind of error that the provider raises."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

# The end has room for the excerpt of SQL and the remedy.
_KEPT_AT_START, _KEPT_AT_END = 1000, 7000


class IncrementalError(Exception):
    """
    A failure that names the model, the cause and the way out.

    :param cause: what went wrong.
    :param remedy: what the user can do about it.
    :param sample: row data that illustrates the cause. It is shown, but never stored in the history.
    :param retryable: whether the same run could succeed later with nothing changed by the user.
    :ivar step: that of the run, in which it was raised.
    """

    def __init__(
        self, cause: str, remedy: str = "", *, sample: str = "", retryable: bool = False, model: str = ""
    ) -> None:
        super().__init__(shortened(cause))
        self.cause = cause
        self.remedy = remedy
        self.sample = sample
        self.retryable = retryable
        self.model = model
        self.step = ""

    def __str__(self) -> str:
        return shortened(self.message(with_sample=True))

    def message(self, *, with_sample: bool) -> str:
        first = f"{self.model}: {self.cause}" if self.model else self.cause
        return "\n".join(line for line in (first, self.sample if with_sample else "", self.remedy) if line)


@contextmanager
def about(model: str) -> Iterator[None]:
    """Put the model's name on errors that do not have one yet."""
    try:
        yield
    except IncrementalError as error:
        error.model = error.model or model
        raise


@contextmanager
def prefaced(preface: str) -> Iterator[None]:
    """Put words before the cause of any error."""
    try:
        yield
    except IncrementalError as error:
        error.cause = f"{preface}: {error.cause}"
        raise


def shortened(message: str) -> str:
    """A long message without its middle. Hide secrets first: one that is cut in two is no longer recognised."""
    left_out = len(message) - _KEPT_AT_START - _KEPT_AT_END
    if left_out <= _KEPT_AT_START:
        return message
    return f"{message[:_KEPT_AT_START]} [{left_out:,} characters left out] {message[-_KEPT_AT_END:]}"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the nearest choice, or lists them all when none is near."""
    by_folded = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.lower(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from: {', '.join(by_folded.values())}."
