"""What a task would log, written to the standard error without Airflow's prefixes."""

from __future__ import annotations

import logging
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import wraps
from typing import Any
from unittest.mock import patch

from airflow_incremental.hooks.incremental import IncrementalHook
from airflow_incremental.hooks.secrets import hidden
from airflow_incremental.internals import suppress_logs_and_warning

Command = Callable[[Namespace], None]


class Terminal(logging.Handler):
    def info(self, message: str, /, *args: object) -> None:
        if message != "::endgroup::":
            print((message % args if args else message).removeprefix("::group::"), file=sys.stderr)

    def warning(self, message: str, /, *args: object) -> None:
        self.info(f"Warning: {message}", *args)

    def emit(self, record: logging.LogRecord) -> None:
        say = self.warning if record.levelno >= logging.WARNING else self.info
        say("%s", hidden(record.getMessage()))


class TerminalHook(IncrementalHook):
    log: Any = Terminal()


def with_own_log(command: Command) -> Command:
    """Silence Airflow's log unless ``--verbose`` is given, but not what templates and projects have to say."""

    @suppress_logs_and_warning
    @wraps(command)
    def wrapped(args: Namespace) -> None:
        if args.verbose:
            return command(args)
        handler = Terminal()
        handler.addFilter(logging.Filter("airflow_incremental"))
        # Airflow has turned off all of Python's loggers, and cannot be asked to spare one.
        logging.disable(logging.NOTSET)
        with patch.object(logging.root, "handlers", [handler]):
            return command(args)

    return wrapped
