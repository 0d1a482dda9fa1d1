"""Checking a record that was built from JSON against its own annotations."""

from collections.abc import Collection, Mapping
from types import UnionType
from typing import Any, get_args, get_origin


def check_types(record: Any, skip: Collection[str] = ()) -> None:
    """`record` is a dataclass or a named tuple, and may hold others."""
    for name, kind in type(record).__annotations__.items():
        if name not in skip and not _conforms(getattr(record, name), kind):
            raise TypeError(f"{name} has the wrong type")


def _conforms(value: Any, kind: Any) -> bool:
    if kind in (int, float, bool, str, type(None)):
        return type(value) is kind or (kind is float and type(value) is int)
    if kind is Any:
        return True
    origin, parts = get_origin(kind), get_args(kind)
    if isinstance(kind, UnionType):
        return any(_conforms(value, part) for part in parts)
    if not isinstance(value, origin or kind):
        return False
    if not origin:
        check_types(value)
        return True
    if isinstance(value, Mapping):
        return all(_conforms(k, parts[0]) and _conforms(v, parts[1]) for k, v in value.items())
    # The items of every sequence in a model file are of one kind.
    return set(map(type, value)) == {float} == {parts[0]} or all(
        _conforms(v, parts[0]) for v in value
    )
