"""Processes that run the models over and over, and the killing of their runs."""

import multiprocessing
import os
import random
import signal
from collections import Counter
from multiprocessing.process import BaseProcess
from typing import Any

from airflow_incremental import IncrementalError
from benchmarks.engine.soak.bank import AUTO_TARGETS
from benchmarks.engine.soak.targets import CONTROL, TARGETS

# The models that each worker runs. The auto ones have their own, to run often enough for their changes to stay few.
_MODELS = [(*TARGETS, CONTROL)] * 4 + [AUTO_TARGETS] * 2
WORKERS = len(_MODELS)

_RUN_IN_PROGRESS = """
    select pid, case when wait_event = 'advisory' then 'waiting for another run'
        when backend_xid is null then 'before its first write' else 'after its first write' end
    from pg_stat_activity a
    where application_name = %s and exists (select from pg_locks l where l.pid = a.pid and locktype = 'advisory')"""


class Workers:
    """Run for as long as a `with` block lasts."""

    def __init__(self, cursor: Any) -> None:
        self.kills: Counter[tuple[str, str]] = Counter()
        self._cursor = cursor
        # A fork server imports Airflow once, so that a killed worker is replaced at once.
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([__name__])
        # No lock, since a killed worker could take it to the grave.
        self._stopping = self._context.RawValue("b", False)

    def __enter__(self) -> "Workers":
        self._processes = [self._start(slot) for slot in range(WORKERS)]
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._stopping.value = True
        for process in self._processes:
            if error_type:
                process.kill()
            process.join()
        if not error_type:
            self.check()

    def check(self) -> None:
        if any(process.exitcode for process in self._processes):
            raise RuntimeError("A worker failed in a way that a retry would not cure. Its error is above.")

    def try_to_kill_a_run(self) -> bool:
        """Whether the worker that was drawn had a run's transaction open. If not, it is left alone."""
        self.check()
        slot = random.randrange(WORKERS)
        process = self._processes[slot]
        # Frozen, it cannot leave the run between the look and the blow.
        os.kill(process.pid, signal.SIGSTOP)
        self._cursor.execute(_RUN_IN_PROGRESS, [_application_name(process.pid)])
        backend, phase = self._cursor.fetchone() or (None, None)
        if backend and random.random() < 0.5:
            process.kill()
            process.join()
            self._processes[slot] = self._start(slot)
            self.kills["SIGKILL", phase] += 1
            return True
        if backend:
            self._cursor.execute("select pg_terminate_backend(%s)", [backend])
            self.kills["pg_terminate_backend", phase] += 1
        os.kill(process.pid, signal.SIGCONT)
        return bool(backend)

    def _start(self, slot: int) -> BaseProcess:
        process = self._context.Process(target=_work, args=[self._stopping, slot], daemon=True)
        process.start()
        return process


def _work(stopping: Any, slot: int) -> None:
    # Ctrl-C is for the parent, which ends its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ["PGAPPNAME"] = _application_name(os.getpid())
    while not stopping.value:
        try:
            random.choice(_MODELS[slot]).run(may_rebuild=True)
        except IncrementalError as error:
            if not error.retryable:
                raise


def _application_name(pid: int) -> str:
    return f"soak worker {pid}"
