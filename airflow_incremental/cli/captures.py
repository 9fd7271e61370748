"""``captures``: what the auto strategy has put on its sources, and taking it off again."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import asdict

from airflow_incremental.cli import console
from airflow_incremental.engine.auto.capture import listing
from airflow_incremental.errors import IncrementalError
from airflow_incremental.hooks import secrets
from airflow_incremental.hooks.connection import connector
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import split_table
from airflow_incremental.postgres.session import Database


def captures(args: Namespace) -> None:
    if args.remove is not None and args.remove_all:
        raise IncrementalError("--remove and --remove-all do not go together.", "Give one of them.")
    with (
        console.quietly_as_a_server(),
        secrets.hidden_in_errors(),
        Database(connector(args.conn_id)).session() as session,
    ):
        if args.remove_all:
            listing.remove_all(session)
        elif args.remove is not None:
            listing.remove(session, catalog.locate(session, *split_table(args.remove)))
        rows = [asdict(entry) for entry in listing.entries(session)]
    console.show(rows, args.output)
