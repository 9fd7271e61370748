"""Changing settings for a while within a transaction, and giving the user's own values back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from airflow_incremental.postgres.session import Session


def override(session: Session, **values: str) -> None:
    """
    Give each setting the value of an SQL expression, until ``restore`` or the end of the transaction.

    The old value waits on the server, which saves a round trip. TO DEFAULT would lose one that a hook has set.
    """
    for name, value in values.items():
        session.later(f"""
            select set_config('incremental.{name}', current_setting('{name}'), true),
                set_config('{name}', {value}, true)
            where coalesce(current_setting('incremental.{name}', true), '') = ''""")


def restore(session: Session, *names: str) -> None:
    for name in names:
        session.later(f"""
            select set_config('{name}', saved, true), set_config('incremental.{name}', '', true)
            from current_setting('incremental.{name}', true) saved where saved <> ''""")


@contextmanager
def overridden(session: Session, **values: str) -> Iterator[None]:
    """Override settings within the block. After an error, the rollback restores them."""
    override(session, **values)
    yield
    restore(session, *values)
