"""A model's Jinja: loading it, rendering it, and leading errors back to its lines."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.sandbox import SandboxedEnvironment

from airflow_incremental.caching import cached_property
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import documents
from airflow_incremental.model.jinja.dbt.environment import (
    ENCODING,
    DbtUndefined,
    LenientUndefined,
    Returned,
    configure,
)
from airflow_incremental.model.jinja.limits import budget, compiler

MAX_CHARACTERS = 1_000_000

# Generous, because a secret that is cut in two would no longer be recognised and hidden.
_EXCERPT_WIDTH = 2000
# Anything else can come from a call to Airflow (a Variable, an XCom) that failed only this once.
_MISTAKES = (jinja2.TemplateError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError, Returned)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_LINE_MARK = re.compile("\0(\\d+)\0")
_UNKNOWN_NAME = "Macros come from the folder of an IncrementalTaskGroup, and packages from its dbt_packages."
_ASSIGNED = re.compile(r"\{%[-+]?\s*set\s+(\w+)")
_FILE_NAME = re.compile("<jinja (.*)>", re.DOTALL)
_DATE_NAMES = re.compile(r"'(ds|ts|ds_nodash|ts_nodash|logical_date|data_interval_\w+)' is undefined")


class Template:
    """
    Jinja source, compiled when it is first rendered.

    :param origin: what to call it in a message: its file, or the option it came from.
    :param cache_key: lets the environment's bytecode cache keep it, for as long as the source stays the same.
    """

    def __init__(self, source: str, environment: jinja2.Environment, origin: str, cache_key: str = "") -> None:
        self.source = source.removeprefix("\ufeff")
        self.environment = environment
        self.origin = origin
        self._cache_key = cache_key
        self._compiled: dict[bool, jinja2.Template] = {}
        self._check_length(len(source))

    @classmethod
    def load(cls, sql: object, environment: jinja2.Environment | None = None) -> Template:
        """
        Make the template of a query, or of the ``.sql`` file that ``sql`` names.

        :param environment: a DAG's, made for this call. Without one, files are found from the current folder.
        """
        if isinstance(sql, Path):
            sql = str(sql)
        if not isinstance(sql, str):
            raise IncrementalError(f"sql cannot be {sql!r}.", "Give one SELECT as text, or the name of a .sql file.")
        environment = environment or SandboxedEnvironment(loader=jinja2.FileSystemLoader(Path.cwd()))
        # A misspelt name that rendered as nothing could drop a filter, whatever the DAG prefers for other templates.
        environment = configure(environment, jinja2.StrictUndefined)
        text, origin = (_read(sql, environment), sql) if _is_file_name(sql) else (sql, "the query")
        template = cls(text, environment, origin)
        template.source = documents.snapshot_as_model(template.source, origin)
        return template

    @cached_property
    def names(self) -> frozenset[str]:
        """Every name that the template mentions, in any branch."""
        return frozenset(node.name for node in self._tree.find_all(nodes.Name) if node.ctx == "load")

    @cached_property
    def words(self) -> frozenset[str]:
        """Its names, attributes and quoted text: whatever could lead to a macro, a var or a model."""
        attributes = {node.attr for node in self._tree.find_all(nodes.Getattr)}
        texts = {node.value for node in self._tree.find_all(nodes.Const) if isinstance(node.value, str)}
        return self.names | attributes | texts

    @cached_property
    def borrows(self) -> bool:
        """Whether it takes text or macros from another file."""
        return any(self._tree.find(kind) for kind in (nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends))

    def constant_config(self) -> tuple[dict[str, Any], bool]:
        """The ``config()`` values that are known without rendering, and whether they are all there is."""
        if not re.search(r"config|\{%", self.source):
            return {}, True
        try:
            tree = self._tree
        except IncrementalError:
            return {}, False
        plain = [node for output in tree.body if isinstance(output, nodes.Output) for node in output.nodes]
        calls = [node for node in plain if isinstance(node, nodes.Call) and _is_config(node.node)]
        mentions = sum(_is_config(node) for node in tree.find_all(nodes.Name))
        complete = mentions == len(calls) and not self.borrows
        config = {}
        for call in calls:
            complete = complete and not (call.args or call.dyn_args or call.dyn_kwargs)
            for keyword in call.kwargs:
                try:
                    config[keyword.key] = compiler.constant(keyword.value, self.environment)
                except nodes.Impossible:
                    config[keyword.key], complete = None, False
        return config, complete

    def render(self, context: Mapping[str, Any], *, is_lenient: bool = False) -> str:
        """Render it. With ``is_lenient`` unknown names pass, because only the template's calls are of interest."""
        with self._explained(context), budget.counting():
            pieces, length = [], 0
            for piece in self._compile(is_lenient).generate({**self._unset, **context}):
                length += len(piece)
                self._check_length(length)
                pieces.append(piece)
        text = "".join(pieces)
        if _UNSTORABLE.search(text):
            raise IncrementalError(f"{self.origin} holds a character that Postgres cannot read.", "Save it as UTF-8.")
        return text

    def macro(self, name: str, context: Mapping[str, Any], *, is_lenient: bool) -> Any:
        """A macro that this template defines, bound to the context."""
        return getattr(self._compile(is_lenient).make_module({**self._unset, **context}), name)

    def excerpt(self, context: Mapping[str, Any], rendered: str, position: int) -> str:
        """Show a position in the rendered text, under the number of the template line that it came from."""
        before = rendered[:position].split("\n")
        line = rendered.split("\n")[len(before) - 1]
        number = self._source_line(context, len(before), len(before[-1]))
        shown = before[-1][-_EXCERPT_WIDTH:].lstrip()
        rest = line[len(before[-1]) :][:_EXCERPT_WIDTH]
        # Tabs stay as they are, or a secret that holds one would no longer be recognised.
        margin = re.sub(r"[^\t]", " ", shown)
        return f"line {number} of {self.origin}:\n    {shown}{rest}\n    {margin}^"

    def _check_length(self, length: int) -> None:
        if length > MAX_CHARACTERS:
            raise IncrementalError(
                f"{self.origin} is longer than {MAX_CHARACTERS:,} characters.", "Put long lists of values in a table."
            )

    def _source_line(self, context: Mapping[str, Any], line: int, column: int) -> int:
        # Skipped branches and a config() of several lines shift the text, so render it again with each line marked.
        tree = self.environment.parse(self.source)
        for data in tree.find_all(nodes.TemplateData):
            data.data = "\n".join(f"\0{data.lineno + n}\0{text}" for n, text in enumerate(data.data.split("\n")))
        try:
            with budget.counting():
                marked = self.environment.from_string(tree).render(context)
        except Exception:
            # A macro that inspects its own text may not bear the marks.
            return line
        number, lines = 1, marked.split("\n")[:line]
        for index, text in enumerate(lines, start=1):
            passed = 0
            for mark in _LINE_MARK.finditer(text):
                if index < line or mark.start() - passed <= column:
                    number = int(mark[1])
                passed += len(mark[0])
        return number

    @cached_property
    def _tree(self) -> nodes.Template:
        with self._explained():
            return self.environment.parse(self.source)

    @cached_property
    def _unset(self) -> dict[str, jinja2.Undefined]:
        """In a dbt project, a variable that only some branches set is empty in the others. dbt-utils counts on it."""
        assigned = _ASSIGNED.findall(self.source) if self.environment.undefined is DbtUndefined else ()
        return {name: jinja2.Undefined(name=name) for name in assigned}

    @cached_property
    def _code(self) -> CodeType:
        environment, file_name = self.environment, f"<jinja {self.origin}>"
        if not (self._cache_key and environment.bytecode_cache):
            return environment.compile(self._tree, filename=file_name)
        bucket = environment.bytecode_cache.get_bucket(environment, self._cache_key, file_name, self.source)
        if bucket.code is None:
            bucket.code = environment.compile(self._tree, filename=file_name)
            # A full disk only makes the next parse slower.
            with suppress(OSError):
                environment.bytecode_cache.set_bucket(bucket)
        return bucket.code

    def _compile(self, is_lenient: bool) -> jinja2.Template:
        if is_lenient not in self._compiled:
            environment = _lenient(self.environment) if is_lenient else self.environment
            self._compiled[is_lenient] = jinja2.Template.from_code(environment, self._code, environment.globals)
        return self._compiled[is_lenient]

    @contextmanager
    def _explained(self, known: Iterable[str] = ()) -> Iterator[None]:
        try:
            yield
        except jinja2.TemplateSyntaxError as error:
            where = f"line {error.lineno} of {error.name or self.origin}"
            raise IncrementalError(f"bad Jinja at {where}: {error.message}", "Fix the template.") from None
        except IncrementalError as error:
            if not error.retryable and not error.cause.startswith("bad Jinja"):
                error.cause = f"{self._failed_at(error)}: {error.cause}"
            raise
        except (RecursionError, SyntaxError):
            raise IncrementalError(
                f"the Jinja of {self.origin} is nested too deeply.",
                "Simplify it, or stop the macro that keeps calling itself.",
            ) from None
        except Exception as error:
            remedy = "Fix the template."
            if undefined := re.fullmatch(r"'(\w+)' is undefined", str(error)):
                near = get_close_matches(undefined[1], list(known), n=1, cutoff=0.8)
                remedy = f"Did you mean {near[0]!r}?" if near else _UNKNOWN_NAME
            if _DATE_NAMES.match(str(error)):
                remedy = "Only a DAG run with a logical date has it. Use run_started_at or dag_run.run_after."
            is_mistake = isinstance(error, _MISTAKES)
            reason = str(error) if isinstance(error, jinja2.UndefinedError) else f"{type(error).__name__}: {error}"
            raise IncrementalError(f"{self._failed_at(error)}: {reason}", remedy, retryable=not is_mistake) from None

    def _failed_at(self, error: Exception) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        lines = {found[1]: frame.lineno for frame in frames if (found := _FILE_NAME.fullmatch(frame.filename))}
        own = f"line {lines.pop(self.origin)} of {self.origin}" if self.origin in lines else self.origin
        inner = (f"line {line} of {file}" for file, line in lines.items())
        # A template that this one rendered has put its own place into the message.
        return ", then ".join([f"cannot render {own}", *(place for place in inner if place not in str(error))])


def _is_file_name(sql: str) -> bool:
    return sql.lower().endswith((".sql", ".yml", ".yaml")) and not re.search(r"\n|--|\{|(?i:^\s*select\s)", sql)


def _is_config(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Name) and node.name == "config"


@lru_cache(maxsize=8)
def _lenient(environment: jinja2.Environment) -> jinja2.Environment:
    return environment.overlay(undefined=LenientUndefined)


def _read(name: str, environment: jinja2.Environment) -> str:
    loader = environment.loader or jinja2.DictLoader({})
    try:
        if Path(name).is_absolute() and Path(name).is_file():
            return Path(name).read_text(encoding=ENCODING)
        return loader.get_source(environment, name)[0]
    except jinja2.TemplateNotFound:
        folders = ", ".join(getattr(loader, "searchpath", ()))
        raise IncrementalError(
            f"the file {name} was not found in {folders}.",
            "Give its path from there, or its absolute path. A DAG also searches its template_searchpath.",
        ) from None
    except (UnicodeDecodeError, OSError) as error:
        raise IncrementalError(f"cannot read {name}: {error}.", "Save it as a readable UTF-8 file.") from None
