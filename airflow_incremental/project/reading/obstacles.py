"""What keeps a project from running. The first one is raised, unless ``check`` is collecting them all."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from airflow_incremental.errors import IncrementalError


@dataclass
class Obstacle:
    """:param affects: the models and tests that it stops. One fault in a macro may stop hundreds."""

    severity: str
    cause: str
    remedy: str
    affects: list[str] = field(default_factory=list)


_collected: ContextVar[dict[str, Obstacle] | None] = ContextVar("obstacles", default=None)


@contextmanager
def collecting() -> Iterator[dict[str, Obstacle]]:
    """Gather the obstacles by their cause. One that cannot be stepped over ends the block, and is the last."""
    found: dict[str, Obstacle] = {}
    token = _collected.set(found)
    try:
        with stepping_over():
            yield found
    finally:
        _collected.reset(token)


@contextmanager
def stepping_over(subject: str = "") -> Iterator[None]:
    """Mark work without which the rest of the project can still be read."""
    try:
        yield
    except IncrementalError as error:
        report(error, subject)


def report(error: IncrementalError, subject: str = "") -> None:
    """Raise the error, unless obstacles are being collected."""
    if not _note("error", error.cause, error.remedy, subject or error.model):
        raise error


def warn(cause: str, remedy: str, subject: str = "") -> bool:
    """Note a warning, and say whether obstacles are being collected."""
    return _note("warning", cause, remedy, subject)


def _note(severity: str, cause: str, remedy: str, subject: str) -> bool:
    found = _collected.get()
    if found is not None:
        affects = found.setdefault(cause, Obstacle(severity, cause, remedy)).affects
        affects += [subject] if subject and subject not in affects[-1:] else []
    return found is not None
