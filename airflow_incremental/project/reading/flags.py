"""The ``flags`` of dbt_project.yml that bear on a run, and the one way to give a project's warning."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options.values import listed
from airflow_incremental.project.reading import obstacles
from airflow_incremental.project.reading.files import File

log = logging.getLogger(__name__)

INDIRECT_SELECTIONS = ("eager", "cautious", "buildable", "empty")

_EVERY_WARNING = ("all", "*")
_OLD_NAMES = {"include": "error", "exclude": "warn"}
_SWITCHES = {
    "warn_error": False,
    "enable_truthy_nulls_equals_macro": False,
    "require_explicit_package_overrides_for_builtin_materializations": True,
    "require_generic_test_arguments_property": True,
    "require_ref_searches_node_package_before_root": False,
}


class Flags:
    """dbt's other flags are about its own log, caches, state and semantic layer, or make it stricter about names."""

    def __init__(self, written: Mapping[str, Any], file: File | None) -> None:
        self._file = file
        self._written = {key: value for key, value in written.items() if value is not None}
        for key in _SWITCHES:
            self._expect(key, isinstance(self._written.get(key, False), bool), "Use true or false, without Jinja.")
        self.indirect_selection = self._written.get("indirect_selection", "eager")
        choices = f"Choose from: {', '.join(INDIRECT_SELECTIONS)}."
        self._expect("indirect_selection", self.indirect_selection in INDIRECT_SELECTIONS, choices)
        self._events = self._read_events()

    def is_on(self, switch: str) -> bool:
        return bool(self._written.get(switch, _SWITCHES[switch]))

    def is_error(self, event: str) -> bool:
        """Whether the project makes an error of the warning that dbt calls so, such as ``LogTestResult``."""
        error, warn, silence = (self._events.get(key, ()) for key in ("error", "warn", "silence"))
        is_listed = any(name in error for name in (event, *_EVERY_WARNING))
        return self.is_on("warn_error") or (is_listed and event not in (*warn, *silence))

    def is_silenced(self, event: str) -> bool:
        return event in self._events.get("silence", ())

    def warn(self, event: str, cause: str, remedy: str = "") -> None:
        """Log a warning, raise it as an error, or keep it quiet, as the project says."""
        if self.is_error(event):
            flag = "warn_error" if self.is_on("warn_error") else "warn_error_options"
            remedy = f"{remedy} {flag} at {self._place(flag)} makes {event} an error.".lstrip()
            obstacles.report(IncrementalError(cause, remedy))
        elif not self.is_silenced(event):
            self.mention(cause, remedy)

    def mention(self, cause: str, remedy: str = "") -> None:
        """Warn of what dbt passes over without a word, so that no flag makes an error of it."""
        if not obstacles.warn(cause, remedy):
            log.warning("%s", f"{cause} {remedy}".rstrip())

    def _read_events(self) -> dict[str, list[str]]:
        options = self._written.get("warn_error_options", {})
        remedy = "Give error, warn and silence, each with a list of dbt's names for warnings."
        self._expect("warn_error_options", isinstance(options, dict), remedy)
        events = {_OLD_NAMES.get(key, key): listed(names) for key, names in options.items() if names}
        is_valid = events.keys() <= {"error", "warn", "silence"} and all(isinstance(x, list) for x in events.values())
        self._expect("warn_error_options", is_valid, remedy)
        return events

    def _expect(self, key: str, is_valid: bool, remedy: str) -> None:
        if not is_valid:
            raise IncrementalError(f"{key} at {self._place(key)} cannot be {self._written[key]!r}.", remedy)

    def _place(self, key: str) -> str:
        assert self._file
        return self._file.place_of("flags", key)
