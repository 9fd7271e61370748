"""Finding a macro by name, as dbt does: bare, under a package, or through ``adapter.dispatch``."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.builtin_macros import BUILT_IN
from airflow_incremental.model.jinja.dbt.environment import DbtUndefined
from airflow_incremental.model.jinja.dbt.relation_macros import RELATION_MACROS
from airflow_incremental.model.jinja.template import Template

# A macro is compiled under this prefix, so that its own name in its body is looked up like any other.
DEFINED_AS = "dbt_macro__"

_VARIANTS = ("postgres__", "default__")
# dbt-postgres has its own variant of these, which a template may call by that name.
_POSTGRES_OWN = frozenset(
    {"any_value", "current_timestamp", "dateadd", "datediff", "last_day", "listagg", "split_part"}
    | {"create_table_as", "make_temp_relation", "make_intermediate_relation", "make_backup_relation"}
)
_DISPATCHED = {**BUILT_IN, **RELATION_MACROS}


@dataclass(frozen=True)
class Library:
    """
    The macros of a project and of its packages, by package and name.

    :param search_orders: ``dispatch`` from dbt_project.yml.
    """

    root: str = ""
    packages: Mapping[str, Mapping[str, Template]] = field(default_factory=dict)
    search_orders: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def find(self, name: str, *packages: str) -> Template | None:
        return next((found for package in packages if (found := self.packages.get(package, {}).get(name))), None)

    def variant(self, name: str, *packages: str) -> str | None:
        """The name under which the project or these packages define a macro: bare, or with an adapter's prefix."""
        return next((each + name for each in ("", *_VARIANTS) if self.find(each + name, *packages, self.root)), None)

    def called(self, word: str) -> list[Template]:
        """Every macro that a word in a template could lead to."""
        names = [prefix + word for prefix in ("", *_VARIANTS)]
        return [macros[name] for macros in self.packages.values() for name in names if name in macros]


class Macros:
    """
    The macros of one rendering, which all see its context.

    :param package: that of the model being rendered.
    """

    def __init__(self, library: Library, package: str, context: dict[str, Any], *, is_lenient: bool) -> None:
        self._library = library
        self._nearest = (package, library.root)
        self._context = context
        self._is_lenient = is_lenient
        self._bound: dict[Template, Any] = {}

    def resolve(self, name: str) -> Any:
        """Look up a bare name: a macro, a package or a built-in. None if it is none of these."""
        if own := self._own(name, *self._nearest):
            return own
        if name in self._library.packages:
            return _PackageMacros(name, lambda macro: self._own(macro, name))
        if name == "dbt":
            return _PackageMacros(name, self._of_dbt)
        # Airflow's context and the DAG's own macros keep their names.
        return self._built_in(name) if name not in self._context else None

    def dispatch(self, macro_name: str, macro_namespace: str | None = None) -> Any:
        library, names = self._library, [prefix + macro_name for prefix in _VARIANTS]
        order = library.search_orders.get(macro_namespace or "")
        if macro_namespace and not order and (macro_namespace in library.packages or macro_namespace == "dbt"):
            order = [library.root, macro_namespace]
        if order:
            found = (self._of_dbt(name) if each == "dbt" else self._own(name, each) for each in order for name in names)
        else:
            found = (self._own(name, *self._nearest) or self._of_dbt(name) for name in names)
        if macro := next(filter(None, found), None):
            return macro
        raise IncrementalError(
            f"adapter.dispatch finds neither {' nor '.join(names)} in {macro_namespace or 'the project'}.",
            "Define one of them, or install the package that does.",
        )

    def _own(self, name: str, *packages: str) -> Any:
        template = self._library.find(name, *packages)
        if template and template not in self._bound:
            self._bound[template] = template.macro(DEFINED_AS + name, self._context, is_lenient=self._is_lenient)
            # dbt's macros can also be called by this attribute.
            vars(self._bound[template]).update(name=name, call_macro=self._bound[template])
        return template and self._bound[template]

    def _built_in(self, name: str) -> Any:
        if name in _DISPATCHED:
            return self.dispatch(name, "dbt")
        variant, _, stem = name.partition("__")
        return (
            _DISPATCHED.get(stem) if variant == "default" or (variant == "postgres" and stem in _POSTGRES_OWN) else None
        )

    def _of_dbt(self, name: str) -> Any:
        return self._built_in(name) or self._context.get(name.removeprefix("default__"))


class _PackageMacros:
    """A package's macros. It has no attributes of its own, so that Jinja looks every name up as an item."""

    def __init__(self, name: str, find: Callable[[str], Any]) -> None:
        self._name = name
        self._find = find

    def __getitem__(self, macro: str) -> Any:
        if found := self._find(macro):
            return found
        if macro == "get":
            return lambda name, default=None: self._find(name) or default
        return DbtUndefined(f"there is no macro {self._name}.{macro}")

    def __contains__(self, macro: str) -> bool:
        return self._find(macro) is not None
