"""
A project's own versions of the macros with which dbt builds a node. The engine calls none of them, so they are refused.

Left out are those that only name scratch tables, look at the catalog, or rename and drop what dbt has made.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.macros import Library
from airflow_incremental.model.options.values import lowered
from airflow_incremental.project.node import Node
from airflow_incremental.project.reading.files import File
from airflow_incremental.project.reading.jinja_scan import Block
from airflow_incremental.project.reading.package import Package, materialization_macro

_CREATE = "create_schema"
_TABLE = f"{_CREATE} create_table_as get_create_table_as_sql"
_ALTER = "alter_column_type alter_relation_add_remove_columns"
_MERGE = "get_incremental_merge_sql get_merge_sql get_merge_update_columns get_merge_unique_key_match"
_HOOKS = "run_hooks"
# By a node's materialization, by its strategy, and by each config key that it sets.
_CALLED_FOR = {
    "view": f"{_CREATE} create_view_as get_create_view_as_sql",
    "table": _TABLE,
    "incremental": f"""{_TABLE} {_ALTER} should_full_refresh process_schema_changes check_for_schema_changes
        sync_column_schemas diff_columns diff_column_data_types""",
    "append": "get_insert_into_sql",
    "delete+insert": "get_incremental_delete_insert_sql get_delete_insert_merge_sql",
    "merge": _MERGE,
    "microbatch": _MERGE,
    "snapshot": f"""{_TABLE} strategy_dispatch snapshot_get_time snapshot_merge_sql snapshot_hash_arguments
        snapshot_staging_table build_snapshot_table build_snapshot_staging_table snapshot_string_as_time post_snapshot
        create_columns get_dbt_valid_to_current get_snapshot_table_column_names unique_key_fields unique_key_join_on""",
    "check": "snapshot_check_all_get_existing_columns",
    "materialized_view": f"""{_CREATE} get_create_materialized_view_as_sql get_replace_materialized_view_sql
        get_alter_materialized_view_as_sql refresh_materialized_view materialized_view_get_build_sql""",
    "seed": f"{_CREATE} create_csv_table reset_csv_table load_csv_rows",
    "function": f"""{_CREATE} scalar_function_sql scalar_function_create_replace_signature_sql scalar_function_body_sql
        formatted_scalar_function_args_sql scalar_function_volatility_sql function_execute_build_sql""",
    "test": "get_test_sql should_store_failures",
    "source": "collect_freshness collect_freshness_custom_sql",
    "unit": "get_unit_test_sql",
    "indexes": "create_indexes get_create_index_sql",
    "grants": "apply_grants get_grant_sql get_revoke_sql get_dcl_statement_list call_dcl_statements",
    "persist_docs": "persist_docs alter_relation_comment alter_column_comment",
    "contract": "get_table_columns_and_constraints get_assert_columns_equivalent get_select_subquery",
    "pre_hook": _HOOKS,
    "post_hook": _HOOKS,
}
_CONFIG_KEYS = ("indexes", "grants", "persist_docs", "contract", "pre_hook", "post_hook")
_WRAPPABLE = ("view", "table", "incremental", "snapshot", "test")
_VARIANT = re.compile("^(postgres|default)__")


class Wrapper(NamedTuple):
    """A materialization that calls dbt's own, which is the macro ``wrapped``, and so can run."""

    macro: str
    wrapped: str
    place: str


class Overridden:
    """:ivar wrappers: by the name of the materialization."""

    def __init__(self, root: Package, packages: Sequence[Package], library: Library) -> None:
        self._found: dict[str, tuple[File, Block]] = {}
        self.wrappers: dict[str, Wrapper] = {}
        self._root = root
        dispatched = library.search_orders.get("dbt", ())
        only_own = root.flags.is_on("require_explicit_package_overrides_for_builtin_materializations")
        chosen: dict[str, tuple[str, Package, File, Block]] = {}
        for package in reversed(packages):
            for file, block in package.definitions:
                if block.keyword == "materialization":
                    if (package is root or not only_own) and (macro := materialization_macro(block)):
                        # As in dbt, one for Postgres wins over a default one, and only then the project's own.
                        rival = chosen[block.name][0] if block.name in chosen else ""
                        if macro.endswith("_postgres") or not rival.endswith("_postgres"):
                            chosen[block.name] = macro, package, file, block
                elif package is root or (package.name in dispatched and _VARIANT.match(block.name)):
                    self._found[_VARIANT.sub("", block.name)] = file, block
        for name, (macro, package, file, block) in chosen.items():
            wrapped = f"materialization_{name}_default"
            if name in _WRAPPABLE and _mentions(block, wrapped, library):
                called = macro if package is root else f"{package.name}.{macro}"
                self.wrappers[name] = Wrapper(called, wrapped, f"line {block.line} of {file.label}")
            else:
                self._found[f"{name} materialization"] = file, block
        self._refusal = cache(self._find_refusal)

    def refuse(self, node: Node) -> None:
        for use in _uses(node):
            if refusal := self._refusal(node.package, use):
                raise IncrementalError(*refusal)

    def _find_refusal(self, package: Package, use: str) -> tuple[str, str] | None:
        # For a package's own nodes, its macros come before dbt's.
        own = {block.name: (file, block) for file, block in package.definitions if block.keyword == "macro"}
        found = self._found | own
        # These are the names by which dbt finds a strategy, whether its own or the project's.
        strategies = (f"snapshot_{use}_strategy", f"get_incremental_{use}_sql")
        for name in (f"{use} materialization", *_CALLED_FOR.get(use, "").split(), *strategies):
            if name in found:
                file, block = found[name]
                what = name if block.keyword == "materialization" else block.name
                cause = f"the project's own {what} is not supported, at line {block.line} of {file.label}."
                if block.keyword == "macro" and name not in own and (file, block) not in self._root.definitions:
                    return cause, "Take its package out of the search_order for dbt, under dispatch in dbt_project.yml."
                return cause, "Remove it, or list its file in .dbtignore."
        return None


def _mentions(block: Block, word: str, library: Library) -> bool:
    """Whether the block has the word, or a macro that it calls does."""
    called = (macro for each in set(re.findall(r"\w+", block.body)) for macro in library.called(each))
    return word in block.body or any(word in macro.source for macro in called)


def _uses(node: Node) -> list[str]:
    config = node.config
    materialized = str(config.get("materialized")) if node.kind in ("model", "snapshot") else node.kind
    uses = [materialized.removesuffix("_test")]
    if materialized == "snapshot":
        uses.append(str(lowered(config.get("strategy"))))
    elif materialized == "incremental":
        strategy = str(lowered(config.get("incremental_strategy")) or "default")
        uses.append(strategy)
        uses += ["delete+insert" if config.get("unique_key") else "append"] * (strategy == "default")
    elif materialized == "source":
        return uses
    return uses + [key for key in _CONFIG_KEYS if not node.is_ephemeral and _is_set(key, config.get(key))]


def _is_set(key: str, value: Any) -> bool:
    return bool(value.get("enforced") if key == "contract" and isinstance(value, Mapping) else value)
