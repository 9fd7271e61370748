"""A folder, read: the one way into this package."""

from __future__ import annotations

import hashlib
import inspect
import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from airflow_incremental.caching import cached_property
from airflow_incremental.errors import IncrementalError, about, did_you_mean
from airflow_incremental.model.jinja import limits
from airflow_incremental.model.jinja.dbt.environment import DbtUndefined, configure
from airflow_incremental.model.jinja.dbt.relations import TableReference
from airflow_incremental.model.jinja.macros import Library
from airflow_incremental.model.jinja.rendering import ARGUMENTS, RenderContext, Rendered, Subject
from airflow_incremental.project import functions, settings, source_freshness, steps
from airflow_incremental.project.compiling import deferring, load_times, stored_failures, test_wrapper
from airflow_incremental.project.compiling.compiler import Compiler
from airflow_incremental.project.compiling.node_model import NodeNamespace
from airflow_incremental.project.discovery import Discovery
from airflow_incremental.project.graph import Graph, reach
from airflow_incremental.project.invocation import results
from airflow_incremental.project.node import Node
from airflow_incremental.project.overridden import Overridden
from airflow_incremental.project.parsing.config_layers import ConfigLayers
from airflow_incremental.project.parsing.context import ProjectContext
from airflow_incremental.project.parsing.parser import Parser
from airflow_incremental.project.parsing.value_renderer import offline_context, plain_renderer
from airflow_incremental.project.reading import obstacles
from airflow_incremental.project.reading.files import Folder
from airflow_incremental.project.reading.package import PROJECT_FILE, Package
from airflow_incremental.project.reading.properties import Properties
from airflow_incremental.project.selection.criteria import Selectors
from airflow_incremental.project.selection.selection import Selection
from airflow_incremental.project.steps import Step

log = logging.getLogger(__name__)

# Every task parses the project again, so what few of them need is imported where it is used.
if TYPE_CHECKING:
    from airflow_incremental.project.compiling.unit_test import UnitTest


class Project:
    """
    A project, read and parsed without a database.

    :param target: what templates see as ``target``; it has at least a ``name`` and a ``schema``.
    :param overrides: config that wins over the project's, by the name of a node or by a pattern.
    :ivar identity: equal for two readings of one folder that build the same tables.
    :param jinja_names: a DAG's ``user_defined_macros``. Likewise ``jinja_filters``.
    :param on_env_var: told the value and the name of each variable that is read, so that secrets can be hidden.
    """

    def __init__(
        self,
        path: Path,
        target: Mapping[str, Any],
        *,
        variables: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        tests: bool = True,
        jinja_names: Mapping[str, Any] | None = None,
        jinja_filters: Mapping[str, Any] | None = None,
        on_env_var: Callable[[str, str], None] = lambda value, name: None,
    ) -> None:
        if not path.is_dir():
            raise IncrementalError(f"{path} is not a folder.", f"Give the folder of your models or of {PROJECT_FILE}.")
        if not isinstance(target["schema"], str) or not target["schema"] or "{" in target["schema"]:
            raise IncrementalError(
                f"schema cannot be {target['schema']!r}.",
                "Name the schema for the models. It is needed while the DAG is parsed, so it cannot be a template.",
            )
        again = partial(Project, path, target, variables=variables, overrides=overrides, on_env_var=on_env_var)
        self._with_tests = partial(again, jinja_names=jinja_names, jinja_filters=jinja_filters)
        folder = Folder(path)
        # Jinja compiles in what a filter makes of a constant, and a DAG's own filter can change unnoticed.
        kept = None if jinja_filters else _bytecode_cache()
        environment = SandboxedEnvironment(loader=jinja2.FileSystemLoader(path), bytecode_cache=kept)
        environment.globals.update(jinja_names or {})
        environment.filters.update(jinja_filters or {})
        configure(environment, DbtUndefined if folder.file(PROJECT_FILE) else jinja2.StrictUndefined)
        self._arguments: dict[str, Any] = {"which": "build" if tests else "run", "vars": dict(variables or {})}
        environment.globals[ARGUMENTS] = self._arguments
        target = {"type": "postgres", "threads": 1, **target}
        render = plain_renderer(offline_context(target, on_env_var), environment, variables or {}, Library()).value
        root = Package.read(folder, render)
        root.refuse_wrong_folder()
        self.flags = root.flags
        packages = [root, *(each for each in root.installed(render) if each.name != root.name)]
        library = Library(root.name, {each.name: each.macros(environment) for each in packages}, _search_orders(root))
        self._overridden = Overridden(root, packages, library)
        target = {"profile_name": root.settings.get("profile") or root.name, **target}
        offline = offline_context(target, on_env_var)
        self.schema = str(target["schema"])
        self.identity = (path, target["name"], target["schema"])
        self._layers = layers = ConfigLayers(root, environment, offline, variables or {}, overrides or {})
        properties = Properties(packages, lambda package: layers.yaml_renderer(package).value)
        self._graph = Graph(root, Discovery(environment, self.flags, properties, with_tests=tests).nodes(packages))
        unread_tests = tuple if tests else cache(self._read_tests)
        self._context = ProjectContext(self._graph, packages, library, self._layers, target, unread_tests)
        self._running: list[Node] = []
        self._refuse_unused(overrides or {})
        Parser(self._context).parse()
        self.nodes = self._graph.ordered()
        self._refuse_shared_tables()
        self._warn_of_unused_config(root)
        if not any(node.kind in ("model", "snapshot", "seed") for node in self._graph.declared):
            raise IncrementalError(f"{path} has no models.", f"Give the folder of your models or of {PROJECT_FILE}.")

    def __deepcopy__(self, memo: object) -> Project:
        """Airflow copies tasks freely, and nothing changes a project once it is read."""
        return self

    def steps(
        self,
        select: Selectors = None,
        exclude: Selectors = None,
        selector: str | None = None,
        *,
        with_freshness: bool = False,
    ) -> list[Step]:
        """What to run, in order. Fails if any of it cannot run."""
        selected = self._select(select, exclude, selector)
        self._context.selected.update(node for node in selected if node.kind not in ("source", "operation"))
        self._arguments |= {"select": _words(select), "exclude": _words(exclude), "selector": selector}
        running = [node for node in selected if node.is_defined or node.is_test]
        needed = reach(running, lambda node: [each for each in node.parents if each.is_ephemeral or not each.table])
        for node in self.nodes:
            if node in needed or node.kind == "operation":
                self._refuse(node)
        sources = self._graph.declared if with_freshness else ()
        limited = [node for node in sources if node in selected and source_freshness.is_asked_for(node)]
        for node in limited:
            with obstacles.stepping_over(node.name), about(node.name):
                self._overridden.refuse(node)
        self._running = [node for node in self.nodes if node in needed or node.kind == "operation"] + limited
        return steps.arrange(self.nodes, selected, limited)

    def defer_to(self, production: Project) -> None:
        """Have ``ref()`` give production's table for whatever ``steps`` left out."""
        self._arguments["defer"] = True
        deferring.defer(self._context, production._context)

    def only_compile(self) -> None:
        """Tell templates that nothing is built. Some then put up with a parent that is not there."""
        self._arguments["which"] = "compile"

    def check(self, run_names: Collection[str]) -> None:
        """Report what would fail the tasks of ``steps``. ``run_names`` are those that Airflow gives their templates."""
        from airflow_incremental.project.checking import Checker

        Checker(self._context, run_names).check(self._running)

    def operations(self, key: str) -> list[Node]:
        """The hooks under ``on-run-start`` or ``on-run-end``: as in dbt, the project's own come first."""
        found = [node for node in self._graph.declared if node.kind == "operation" and node.name == key]
        return sorted(
            (node for node in found if node.is_enabled), key=lambda node: node.package is not self._graph.root
        )

    @cached_property
    def reads_results(self) -> bool:
        """Whether an ``on-run-end`` hook may ask what the other tasks did."""
        return results.are_read(self.operations("on-run-end"), self._context.library)

    def overriding(self, node: Node) -> list[str]:
        return self._layers.overriding(node.name)

    def matching(self, selector: str) -> set[Node]:
        """The nodes that one selector of a DAG param picks. There are none if it is meant for something else."""
        try:
            return Selection(self._context).named(selector) or self._select(selector, None, None)
        except IncrementalError:
            return set()

    def namespace(self, node: Node, *, auto: bool = False) -> NodeNamespace:
        wrapper = self._overridden.wrappers.get(str(node.config.get("materialized")))
        return NodeNamespace(self._context, node, auto, wrapper if node.is_built else None)

    def render(self, node: Node, render_context: RenderContext, **names: Any) -> Rendered:
        """The SQL of a test or an operation."""
        this = TableReference(render_context.connection["database"], self._context.target["schema"], node.name)
        rendering = Compiler(self._context, node, render_context, Subject(this, self.namespace(node).config({})))
        rendering.context |= names
        return rendering.render(node.template)

    def wrap_test(
        self, test: Node, render_context: RenderContext, sql: str, judge: Callable[[], test_wrapper.Verdict]
    ) -> None:
        """Call ``judge``, from within the project's ``test`` materialization if it has one."""
        if wrapper := self._overridden.wrappers.get("test"):
            test_wrapper.run(self._context, wrapper.macro, test, render_context, sql, judge)
        else:
            judge()

    def unit_test(self, test: Node, render_context: RenderContext | None = None) -> UnitTest:
        """Read a unit test's fixtures. Without a ``render_context``, that only finds its mistakes."""
        from airflow_incremental.project.compiling.unit_test import UnitTest

        return UnitTest(self._context, test, render_context or self._layers.offline)

    def failures_of(self, test: Node) -> tuple[str, str]:
        """The schema and the table in which a test stores its rows."""
        return stored_failures.place_of(self._context, test)

    def load_times(
        self, source: Node, limits: source_freshness.SourceFreshness, render_context: RenderContext
    ) -> Rendered:
        return load_times.render(self._context, source, limits, render_context)

    def _read_tests(self) -> list[Node]:
        try:
            return [node for node in self._with_tests().nodes if node.kind == "test"]
        except IncrementalError as error:
            log.warning("{{ graph }} lacks the project's tests, which cannot be read: %s", error)
            return []

    def _select(self, select: Selectors, exclude: Selectors, selector: str | None) -> set[Node]:
        return Selection(self._context).nodes(select, exclude, selector)

    def _refuse(self, node: Node) -> None:
        try:
            if node.problem:
                raise node.problem
            with about(node.name):
                settings.refuse_unsupported(node, node.config)
                self._overridden.refuse(node)
                if node.kind == "function":
                    functions.signature(node)
        except IncrementalError as error:
            node.problem = error
            obstacles.report(error)

    def _warn_of_unused_config(self, root: Package) -> None:
        for path in (path for key in ("models", "snapshots", "seeds") for path in self._layers.unused_paths(key)):
            assert root.file
            cause = f"the config for {'.'.join(path)} at {root.file.place_of(*path)} applies to nothing."
            self.flags.warn("UnusedResourceConfigPath", cause, "Correct the name, or remove it.")

    def _refuse_unused(self, overrides: Mapping[str, Any]) -> None:
        nodes = self._graph.declared if overrides else ()
        for key in overrides.keys() - {key for node in nodes for key in self.overriding(node)}:
            names = (node.name for node in nodes if not node.is_test)
            raise IncrementalError(f"the key {key!r} in overrides matches nothing.", did_you_mean(key, names))

    def _refuse_shared_tables(self) -> None:
        builders: dict[tuple[str, ...], Node] = {}
        for node in self.nodes:
            if node.is_built and node.table:
                other = builders.setdefault(node.folded_name, node)
                if other is not node:
                    cause = f"{other.file.label} and {node.file.label} would both be {node.target}."
                    obstacles.report(IncrementalError(cause, "Give one of them another alias or schema."))


def _words(selectors: Selectors) -> list[str]:
    return selectors.split() if isinstance(selectors, str) else list(selectors or ())


def _search_orders(root: Package) -> dict[str, list[str]]:
    entries = root.settings.get("dispatch") or []
    try:
        return {entry["macro_namespace"]: list(entry["search_order"]) for entry in entries}
    except (KeyError, TypeError):
        raise IncrementalError(
            f"dispatch in {PROJECT_FILE} cannot be {entries!r}.",
            "Give each entry a macro_namespace and a search_order.",
        ) from None


@cache
def _bytecode_cache() -> jinja2.BytecodeCache | None:
    """
    The cache of compiled templates, in a temporary folder of this user's alone. Jinja checks each against its source.

    The name changes with whatever else decides the compiled code: Jinja's release and our own tag, filters and limits.
    """
    files = [Path(inspect.getfile(configure)), *sorted(Path(inspect.getfile(limits)).parent.glob("*.py"))]
    ours = b"".join(file.read_bytes() for file in files)
    compiler = hashlib.sha256(jinja2.__version__.encode() + ours).hexdigest()[:12]
    # Jinja refuses a folder that is somebody else's. Parsing is then only slower.
    with suppress(RuntimeError, OSError):
        return jinja2.FileSystemBytecodeCache(pattern=f"incremental-{compiler}-%s")
    return None
