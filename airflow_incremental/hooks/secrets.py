"""Keeping what ``env_var()`` reads out of logs and errors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from airflow.sdk.log import mask_secret

from airflow_incremental.errors import IncrementalError, shortened
from airflow_incremental.internals import redact


def mask(value: str, name: str) -> None:
    """
    Have Airflow hide a value, which it does if its name looks like that of a secret.

    In SQL it may stand escaped, for MySQL in hex, and an error quotes only one line of it.
    """
    for part in (value, *filter(None, map(str.strip, value.splitlines()))):
        doubled = part.replace("'", "''")
        for form in {part, doubled, doubled.replace("\\", "\\\\"), part.encode(errors="replace").hex()}:
            mask_secret(form, name)


def hidden(text: str) -> str:
    return str(redact(text))


@contextmanager
def hidden_in_errors() -> Iterator[None]:
    """Redact secrets from errors, which can quote a rendered query or setting."""
    try:
        yield
    except IncrementalError as error:
        error.cause, error.sample = hidden(error.cause), hidden(error.sample)
        error.args = (shortened(error.cause),)
        raise
