"""Tables and columns as dbt's templates know them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_incremental.postgres.names import MAX_NAME_BYTES, Name, Relation

CTE_PREFIX = "__dbt__cte__"

_PARTS = ("database", "schema", "identifier")
_SIZED_TYPE = re.compile(r"(.*?)\s*\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)")


@dataclass(frozen=True)
class TableReference(Mapping[str, Any]):
    """
    What ``this``, ``ref()`` and ``source()`` give: prints as a quoted name, and has dbt's attributes.

    It is a mapping because that is how dbt-utils tells a relation from text.

    :param _shows_database: it prints in three parts, as in dbt. Some macros store that text in a column.
    :param _stand_in: printed in place of the name: the CTE that holds the rows of the current batch.
    """

    database: Any = field(compare=False)
    schema: str | None
    identifier: str | None
    type: str | None = field(default=None, compare=False)
    _shows_database: bool = field(default=False, compare=False)
    _stand_in: str = field(default="", compare=False)
    _unquoted: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def of(cls, relation: Relation, database: Any) -> TableReference:
        return cls(database, relation.schema.text, relation.name.text)

    @classmethod
    def create(
        cls,
        database: Any = None,
        schema: str | None = None,
        identifier: str | None = None,
        type: str | None = None,
        **policies: Any,
    ) -> TableReference:
        return cls(database, schema, identifier, type, _shows_database=True)

    @staticmethod
    def relation_max_name_length() -> int:
        return MAX_NAME_BYTES

    @staticmethod
    def add_ephemeral_prefix(name: str) -> str:
        return CTE_PREFIX + name

    def __str__(self) -> str:
        return self._stand_in or self.render()

    __repr__ = __str__

    def __getitem__(self, key: str) -> Any:
        return {"metadata": {"type": "PostgresRelation"}}[key]

    def __iter__(self) -> Iterator[str]:
        yield "metadata"

    def __len__(self) -> int:
        return 1

    @property
    def name(self) -> str | None:
        return self.identifier

    table = name

    @property
    def path(self) -> dict[str, Any]:
        return {"database": self.database, "schema": self.schema, "identifier": self.identifier}

    @property
    def is_table(self) -> bool:
        return self.type == "table"

    @property
    def is_view(self) -> bool:
        return self.type == "view"

    @property
    def is_materialized_view(self) -> bool:
        return self.type == "materialized_view"

    @property
    def is_cte(self) -> bool:
        return self.type == "cte"

    def render(self) -> str:
        """The name itself, which no batch filters."""
        parts = (self._shows_database and self.schema and self.database, self.schema, self.identifier)
        named = zip(_PARTS, parts, strict=True)
        return ".".join(str(part if kind in self._unquoted else Name(str(part))) for kind, part in named if part)

    def quote(self, **policy: bool | None) -> TableReference:
        bare = (
            kind for kind in _PARTS if policy.get(kind) is False or (kind in self._unquoted and not policy.get(kind))
        )
        return replace(self, _unquoted=tuple(bare))

    def matches(self, database: Any = None, schema: str | None = None, identifier: str | None = None) -> bool:
        return all(
            given in (None, own) for given, own in zip((database, schema, identifier), self.path.values(), strict=True)
        )

    def information_schema(self, view_name: str | None = None) -> TableReference:
        return self.create(self.database, "information_schema", view_name and view_name.lower(), "view")

    def information_schema_only(self) -> TableReference:
        return self.information_schema()

    def replace_path(self, **path: Any) -> TableReference:
        return self.incorporate(path)

    def include(self, database: bool = True, schema: bool = True, identifier: bool = True) -> TableReference:
        path = {"schema": self.schema if schema else None, "identifier": self.identifier if identifier else None}
        return replace(self.incorporate(path), _shows_database=database)

    def without_identifier(self) -> TableReference:
        return self.include(identifier=False)

    def incorporate(self, path: Mapping[str, Any] | None = None, type: str | None = None) -> TableReference:
        parts = {kind: part for kind, part in (path or {}).items() if kind in _PARTS}
        changed = replace(self, **parts, type=type or self.type)
        return changed if changed == self else replace(changed, _stand_in="")


@dataclass(frozen=True)
class Column:
    """dbt's ``Column``. Its ``dtype`` is the type as ``information_schema`` names it."""

    column: str
    dtype: str
    char_size: int | None = None
    numeric_precision: int | None = None
    numeric_scale: int | None = None

    @classmethod
    def create(cls, name: str, label_or_dtype: str) -> Column:
        return cls(name, cls.translate_type(label_or_dtype))

    @classmethod
    def from_description(cls, name: str, raw_data_type: str) -> Column:
        if not (sized := _SIZED_TYPE.fullmatch(raw_data_type)):
            return cls(name, raw_data_type)
        dtype, size, scale = sized.groups()
        return cls(name, dtype, None, int(size), int(scale)) if scale else cls(name, dtype, int(size))

    @staticmethod
    def translate_type(dtype: str) -> str:
        return "TEXT" if dtype.lower() == "string" else dtype

    @staticmethod
    def string_type(size: int) -> str:
        return f"character varying({size})"

    @staticmethod
    def numeric_type(dtype: str, precision: int | None, scale: int | None) -> str:
        return dtype if precision is None or scale is None else f"{dtype}({precision},{scale})"

    @property
    def name(self) -> str:
        return self.column

    @property
    def quoted(self) -> str:
        return str(Name(self.column))

    @property
    def data_type(self) -> str:
        if self.is_string() and self.char_size:
            return self.string_type(self.char_size)
        if self.is_numeric():
            return self.numeric_type(self.dtype, self.numeric_precision, self.numeric_scale)
        return self.dtype

    def is_string(self) -> bool:
        return self.dtype.lower() in ("text", "character varying", "character", "varchar")

    def is_integer(self) -> bool:
        return self.dtype.lower() in ("smallint", "integer", "bigint", "int2", "int4", "int8")

    def is_numeric(self) -> bool:
        return self.dtype.lower() in ("numeric", "decimal")

    def is_float(self) -> bool:
        return self.dtype.lower() in ("real", "double precision", "float", "float4", "float8")

    def is_number(self) -> bool:
        return self.is_integer() or self.is_numeric() or self.is_float()

    def string_size(self) -> int:
        return self.char_size or 256

    def can_expand_to(self, other_column: Column) -> bool:
        # Text without a limit is the widest, where dbt would count it as 256 characters and cut it short.
        if not (self.is_string() and other_column.is_string() and self.char_size):
            return False
        return other_column.char_size is None or other_column.char_size > self.char_size

    def literal(self, value: object) -> str:
        return f"{value}::{self.data_type}"
