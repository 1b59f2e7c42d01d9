"""The filter language: its JSON form, its limits, and the tree that `model.filtering` evaluates."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from model.records import fields

MAX_FILTER_DEPTH = 8
MAX_FILTER_CONDITIONS = 32
MAX_FILTER_VALUES = 1_000
MAX_FILTER_BYTES = 65_536
RANGE_OPERATORS = ("gt", "gte", "lt", "lte")
SET_OPERATORS = ("eq", "in")
BOOLEAN_OPERATORS = ("and", "or", "not")


class _Node(Struct, frozen=True, cache_hash=True):
    """Nodes are cache keys."""


class UserAttribute(_Node, frozen=True):
    name: str


class Membership(_Node, frozen=True):
    """True if a value of `field` is one of `values`."""

    field: str
    values: tuple[str, ...] | UserAttribute


class Range(_Node, frozen=True):
    """True if one value of `field` satisfies all `bounds`, each an operator and its operand. Dates are Unix seconds."""

    field: str
    bounds: tuple[tuple[str, float | UserAttribute], ...]


class Combination(_Node, frozen=True):
    operator: str
    operands: tuple[Filter, ...]


type Filter = Membership | Range | Combination


def validate_filter(value: Any, name: str = "filter") -> dict[str, Any] | None:
    """The JSON object of `value`, which is one or its text. Raises ValueError with the path of the fault."""
    if value is None or value == "":
        return None
    try:
        text = value.encode() if isinstance(value, str) else msgspec.json.encode(value)
        if len(text) > MAX_FILTER_BYTES:
            raise ValueError(f"{name} has {len(text):,} bytes; the limit is {MAX_FILTER_BYTES:,}")
        _parse_text(text, name)
    except msgspec.DecodeError as error:
        raise ValueError(f"{name} is not valid JSON ({error})") from None
    except RecursionError:
        raise ValueError(f"{name} is nested more than {MAX_FILTER_DEPTH} levels deep") from None
    return msgspec.json.decode(text)


def parse_filter(value: dict[str, Any] | None, name: str = "filter") -> Filter | None:
    """The tree of a filter that `validate_filter` has accepted."""
    return None if value is None else _parse_text(msgspec.json.encode(value), name)


@lru_cache(maxsize=256)
def _parse_text(text: bytes, name: str) -> Filter:
    return _Parser(name).parse_node(msgspec.json.decode(text), name, 1)


class _Parser:
    """The filter named `audience` tests the user's attributes, so its operands cannot refer to them."""

    def __init__(self, name: str) -> None:
        self._name, self._condition_count, self._value_count = name, 0, 0

    def parse_node(self, node: Any, path: str, depth: int) -> Filter:
        if depth > MAX_FILTER_DEPTH:
            raise ValueError(f"{self._name} is nested more than {MAX_FILTER_DEPTH} levels deep")
        if not isinstance(node, dict):
            raise ValueError(f"{path} must be an object")
        if "field" in node:
            return self._parse_condition(node, path)
        if len(node) != 1 or not node.keys() <= set(BOOLEAN_OPERATORS):
            raise ValueError(f"{path} must have `field`, or exactly one of {', '.join(BOOLEAN_OPERATORS)}")
        ((operator, operands),) = node.items()
        if operator == "not":
            return Combination(operator, (self.parse_node(operands, f"{path}.not", depth + 1),))
        if not isinstance(operands, list) or not operands:
            raise ValueError(f"{path}.{operator} must be a non-empty list of filters")
        return Combination(
            operator,
            tuple(
                self.parse_node(operand, f"{path}.{operator}[{index}]", depth + 1)
                for index, operand in enumerate(operands)
            ),
        )

    def _parse_condition(self, node: dict[str, Any], path: str) -> Filter:
        self._condition_count += 1
        if self._condition_count > MAX_FILTER_CONDITIONS:
            raise ValueError(f"{self._name} has more than {MAX_FILTER_CONDITIONS} conditions")
        field = _parse_name(node["field"], f"{path}.field")
        operators, known_operators = sorted(node.keys() - {"field"}), (*SET_OPERATORS, *RANGE_OPERATORS)
        for operator in operators:
            if operator not in known_operators:
                raise ValueError(f"{path}.{operator[:40]} is not an operator; use {', '.join(known_operators)}")
        if operators and set(operators) <= set(RANGE_OPERATORS):
            return Range(field, tuple((key, self._parse_bound(node[key], f"{path}.{key}")) for key in operators))
        if len(operators) != 1:
            raise ValueError(f"{path} must have either eq, or in, or any of {', '.join(RANGE_OPERATORS)}")
        operand, path = node[operators[0]], f"{path}.{operators[0]}"
        if isinstance(operand, dict):
            return Membership(field, self._parse_user_attribute(operand, path))
        if operators == ["eq"]:
            return Membership(field, (_parse_value(operand, path),))
        if not isinstance(operand, list):
            raise ValueError(f"{path} must be a list of values")
        self._value_count += len(operand)
        if self._value_count > MAX_FILTER_VALUES:
            raise ValueError(f"the `in` lists of {self._name} have more than {MAX_FILTER_VALUES:,} values")
        return Membership(field, tuple(_parse_value(value, f"{path}[{index}]") for index, value in enumerate(operand)))

    def _parse_bound(self, operand: Any, path: str) -> float | UserAttribute:
        if isinstance(operand, dict):
            return self._parse_user_attribute(operand, path)
        number = fields.parse_number(str(operand))
        if number is None:
            raise ValueError(f"{path} must be a number or an ISO 8601 date")
        return number

    def _parse_user_attribute(self, operand: dict[str, Any], path: str) -> UserAttribute:
        if self._name == "audience":
            raise ValueError(f"{path} must be a value, not an object")
        if operand.keys() != {"user"}:
            raise ValueError(f'{path} must be a value, or {{"user": NAME}}')
        return UserAttribute(_parse_name(operand["user"], f"{path}.user"))


def _parse_name(name: Any, path: str) -> str:
    if not isinstance(name, str):
        raise ValueError(f"{path} must be a string")
    return fields.parse_id(name, path).lower()


def _parse_value(value: Any, path: str) -> str:
    if not isinstance(value, str | int | float):
        raise ValueError(f"{path} must be a string, number or boolean")
    return fields.format_value(value)
