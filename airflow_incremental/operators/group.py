"""A folder of models, or a dbt project, as a group of tasks."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import BaseOperator, TaskGroup

from airflow_incremental.errors import IncrementalError, about, did_you_mean
from airflow_incremental.hooks import secrets
from airflow_incremental.model.options import OPTION_NAMES, is_inert
from airflow_incremental.model.options.values import read_flag
from airflow_incremental.operators import params, reports
from airflow_incremental.operators.project import (
    ProjectFreshnessOperator,
    ProjectFunctionOperator,
    ProjectHookOperator,
    ProjectModelOperator,
    ProjectTestOperator,
    ProjectUnitTestOperator,
)
from airflow_incremental.project import settings
from airflow_incremental.project.project import Project
from airflow_incremental.project.reading import obstacles
from airflow_incremental.project.steps import Step

_CONFIG_KEYS = {*OPTION_NAMES, "persist_docs", *settings.SEED_KEYS, *settings.PLACING_KEYS, *settings.TEST_KEYS}
# The project reads these two, and has put them into the table's name and the model's SQL.
_MODEL_ARGUMENTS = {*OPTION_NAMES, "backfill"} - {"schema", "vars"}
_TASK_ARGUMENTS = {"conn_id", *inspect.signature(BaseOperator.__init__).parameters} - {"self", "kwargs", "task_id"}
_LAST = "all_succeeded"
# The tasks that the group adds for each kind of hook. A model of the same name gives way.
_OWN_IDS = {reports.START: "on-run-start", reports.END: "on-run-end", _LAST: "on-run-end"}
_TEST_OPERATORS = {
    "test": ProjectTestOperator,
    "unit_test": ProjectUnitTestOperator,
    "source": ProjectFreshnessOperator,
}


class IncrementalTaskGroup(TaskGroup):
    """
    One task for each model in a folder, in the order of their ``ref()`` calls. Parsing opens no connection.

    ``conn_id``, ``schema`` and ``vars`` may also come from ``default_args``. Other arguments are ``TaskGroup``'s.

    :param project_dir: a folder of ``.sql`` files, or of a ``dbt_project.yml``. It may be relative to the DAG's file.
    :param conn_id: an Airflow connection of type postgres.
    :param schema: where the models go; dbt's ``target.schema``.
    :param select: the models to run, as in dbt's ``--select``. Likewise ``exclude``.
    :param selector: the name of a selector in ``selectors.yml``, in place of ``select``.
    :param vars: values for ``var()``, which win over the project's.
    :param tests: whether to run the project's tests, each before the models that depend on what it tests.
    :param source_freshness: whether each source with a ``freshness`` gets a task, which holds back no model.
    :param auto: run the ``table`` models with ``incremental_strategy="auto"``, which computes only what changed.
    :param overrides: options, task arguments and ``auto``, by a model's name or a pattern such as ``stg_*``.
    :param target: more of dbt's ``target``, such as ``{"name": "prod"}``.
    :param defer_to: production's ``schema``, from which the models that are not selected are read. A mapping gives
        more of its ``target``.
    """

    def __init__(
        self,
        group_id: str,
        *,
        project_dir: str | Path,
        conn_id: str | None = None,
        schema: str | None = None,
        select: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] | None = None,
        selector: str | None = None,
        vars: Mapping[str, Any] | None = None,
        tests: bool = True,
        source_freshness: bool = True,
        auto: bool = False,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        target: Mapping[str, Any] | None = None,
        defer_to: str | Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(group_id=group_id, **kwargs)
        defaults = {**self.dag.default_args, **self.default_args}
        conn_id = conn_id or defaults.get("conn_id", "postgres_default")
        with about(group_id), secrets.hidden_in_errors():
            overrides, auto = _checked(overrides or {}), read_flag("auto", auto)
            own_target = {"name": conn_id, "schema": schema or defaults.get("schema"), **_mapping("target", target)}
            read = partial(
                Project,
                Path(self.dag.folder, project_dir),
                variables={**_mapping("vars", defaults.get("vars")), **_mapping("vars", vars)},
                overrides={name: _config_in(each) for name, each in overrides.items()},
                jinja_names=self.dag.user_defined_macros,
                jinja_filters=self.dag.user_defined_filters,
                # Each call is a message to Airflow's supervisor, and every model may read the same variable.
                on_env_var=cache(secrets.mask),
            )
            self.project = project = read(own_target, tests=tests)
            steps = project.steps(
                select, exclude, selector, with_freshness=read_flag("source_freshness", source_freshness)
            )
            if defer_to is not None:
                # Macros and config may name a table by the target, so the project is read again as production does.
                theirs = {"schema": defer_to} if isinstance(defer_to, str) else _mapping("defer_to", defer_to)
                project.defer_to(read({**own_target, **theirs}, tests=False))
        common = {"conn_id": conn_id, "project": project, "dag": self.dag, "task_group": self}
        tasks: dict[Step, BaseOperator] = {}
        # Only while obstacles are collected can a step have a problem, or be left without a task.
        for step in (step for step in steps if step.tests or not step.subject.problem):
            given = {key: value for name in project.overriding(step.subject) for key, value in overrides[name].items()}
            with obstacles.stepping_over(step.id), secrets.hidden_in_errors():
                try:
                    tasks[step] = _task(step, common, {"auto": auto, **given})
                except (TypeError, ValueError) as error:
                    if given.keys().isdisjoint(_TASK_ARGUMENTS):
                        raise
                    raise IncrementalError(
                        f"Airflow rejects the task's arguments: {error}", "Fix them in overrides.", model=step.id
                    ) from None
                tasks[step].set_upstream([tasks[each] for each in step.after if each in tasks])
        self._add_hooks(project, steps, common)
        params.declare(self.dag)

    def _add_hooks(self, project: Project, steps: list[Step], common: dict[str, Any]) -> None:
        common = {**common, "nodes": [step.subject for step in steps if not step.tests]}
        if project.operations("on-run-start"):
            roots = list(self.get_roots())
            ProjectHookOperator(task_id=reports.START, key="on-run-start", **common).set_downstream(roots)
        if project.operations("on-run-end"):
            leaves, last = list(self.get_leaves()), [task for task in self if not _is_awaited(task)]
            end = ProjectHookOperator(task_id=reports.END, key="on-run-end", trigger_rule="all_done", **common)
            end.set_upstream(last)
            # As in dbt, the hooks run after a failure too. Were they the last task, their success would hide it.
            EmptyOperator(task_id=_LAST, dag=self.dag, task_group=self).set_upstream([*leaves, end])


def _is_awaited(task: Any) -> bool:
    """Whether a later task ends only after it. One with several upstream tasks gives up as soon as any has failed."""
    return any(len(each.upstream_task_ids) == 1 and each.trigger_rule == "all_success" for each in task.downstream_list)


def _task(step: Step, common: Mapping[str, Any], given: Mapping[str, Any]) -> BaseOperator:
    is_taken = step.id in _OWN_IDS and common["project"].operations(_OWN_IDS[step.id]) != []
    arguments = {
        **common,
        "task_id": step.id + "_" * is_taken,
        **{key: given[key] for key in given.keys() & _TASK_ARGUMENTS},
    }
    # A model's trigger rule is about its parents, so it goes to whichever of its tasks comes right after them.
    follows_own = any(each.subject is step.subject for each in step.after)
    if follows_own or (step.tests and step.tests[0].kind != "unit_test"):
        arguments.pop("trigger_rule", None)
    if step.tests:
        own = {key: value for key, value in arguments.items() if key != "outlets"}
        return _TEST_OPERATORS[step.tests[0].kind](nodes=step.tests, subject=step.subject, **own)
    if step.subject.kind == "function":
        return ProjectFunctionOperator(nodes=[step.subject], **arguments)
    options = {key: given[key] for key in given.keys() & _MODEL_ARGUMENTS}
    with about(step.id):
        auto = read_flag("auto", given["auto"] or False)
    return ProjectModelOperator(node=step.subject, auto=auto, schema=None, vars=None, **arguments, **options)


def _config_in(given: Mapping[str, Any]) -> dict[str, Any]:
    # As an argument, full_refresh=False does not protect the table as it would in config().
    return {
        key: value for key, value in given.items() if key in {*_CONFIG_KEYS, "tags"} - {"full_refresh", "allow_empty"}
    }


def _checked(overrides: object) -> Mapping[str, Mapping[str, Any]]:
    known = _CONFIG_KEYS | _MODEL_ARGUMENTS | _TASK_ARGUMENTS | {"auto"}
    checked = {
        str(name): _mapping(f"overrides[{name!r}]", given) for name, given in _mapping("overrides", overrides).items()
    }
    for name, given in checked.items():
        for key, value in given.items():
            if key not in known and not is_inert(key, value):
                raise IncrementalError(
                    f"overrides[{name!r}] has the unknown key {key!r}.", did_you_mean(str(key), known)
                )
    return checked


def _mapping(name: str, value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise IncrementalError(f"{name} cannot be {value!r}.", "Expected a mapping.")
    return value or {}
