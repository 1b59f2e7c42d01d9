"""JMESPath expressions over one message, parsed once.

The library's interpreter takes microseconds per expression. Field lookups, `||`, `&&` and comparisons with a string,
which are nearly all that mappings use, are therefore composed from closures. Any other node goes to the interpreter.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

ROOTS = ("value", "key", "headers", "timestamp", "topic", "element", "envelope")
# The first child of these nodes is evaluated on the message, and the others on that child's result.
_CHAINING_NODES = ("subexpression", "index_expression", "pipe", "projection", "value_projection", "filter_projection")
_INTERPRETER = TreeInterpreter()

Node = dict[str, Any]
Evaluator = Callable[[Any], Any]
FieldChain = tuple[str, ...]


@dataclass(frozen=True)
class CompiledPath:
    expression: str
    evaluate: Evaluator
    """Takes a dict with the keys ROOTS. Raises only ValueError, whose message has no value from the input."""
    field_chains: frozenset[FieldChain]
    """What the expression reads, such as ("value", "properties", "sku")."""

    @property
    def roots(self) -> set[str]:
        return {chain[0] for chain in self.field_chains}


def compile_path(expression: str) -> CompiledPath:
    """Raises ValueError for invalid syntax, an unknown function or an unknown root."""
    try:
        tree = jmespath.compile(expression).parsed
        _validate_functions(tree)
        field_chains = frozenset(_find_field_chains(tree))
        evaluate = _compile_node(tree, expression)
    except (JMESPathError, RecursionError) as error:
        cause = str(error).splitlines()[0].removesuffix(", for expression:").rstrip(":")
        raise ValueError(f"{expression!r} is not valid JMESPath ({cause})") from None
    for chain in field_chains:
        if not chain or chain[0] not in ROOTS:
            hint = f"; write value.{chain[0]} for a field, or '{chain[0]}' for a string" if chain else ""
            raise ValueError(f"each path in {expression!r} must start with one of {', '.join(ROOTS)}{hint}")
    return CompiledPath(expression, evaluate, field_chains)


def is_truthy(value: object) -> bool:
    """As in JMESPath, where the number 0 is true."""
    return bool(value) or (value == 0 and value is not False)


def _list_children(node: Node) -> list[Node]:
    return [child for child in node["children"] if isinstance(child, dict)]  # a slice's children are integers


def _validate_functions(node: Node) -> None:
    if node["type"] == "function_expression":
        name, argument_count = node["value"], len(node["children"])
        if name not in Functions.FUNCTION_TABLE:
            raise JMESPathError(f"unknown function {name}")
        signature = Functions.FUNCTION_TABLE[name]["signature"]
        if argument_count < len(signature) or (argument_count > len(signature) and not signature[-1].get("variadic")):
            raise JMESPathError(f"{name} takes {len(signature)} arguments")
    for child in _list_children(node):
        _validate_functions(child)


def _get_field_chain(node: Node) -> FieldChain | None:
    """The names in `a.b.c`, or None for any other kind of expression."""
    if node["type"] == "field":
        return (node["value"],)
    if node["type"] == "subexpression" and all(child["type"] == "field" for child in node["children"]):
        return tuple(child["value"] for child in node["children"])
    return None


def _find_field_chains(node: Node) -> Iterator[FieldChain]:
    if chain := _get_field_chain(node):
        yield chain
    elif node["type"] in ("identity", "current"):
        yield ()
    elif node["type"] == "subexpression" and len(node["children"]) > 1:
        *leading_children, last_child = node["children"]
        if last_child["type"] == "index_expression":  # `a.b[0]` is parsed as a.(b[0])
            leading_children.append(last_child["children"][0])
        yield from _find_field_chains(node | {"children": leading_children})
    elif node["type"] != "expref":
        for child in _list_children(node)[: 1 if node["type"] in _CHAINING_NODES else None]:
            yield from _find_field_chains(child)


def _compile_node(node: Node, expression: str) -> Evaluator:
    kind, children = node["type"], node["children"]
    if chain := _get_field_chain(node):
        return _compile_field_chain(chain)
    if kind == "literal":
        literal = node["value"]
        return lambda _: literal
    if kind in ("or_expression", "and_expression"):
        left, right = (_compile_node(child, expression) for child in children)
        if kind == "or_expression":
            return lambda message: result if (result := left(message)) or is_truthy(result) else right(message)
        return lambda message: right(message) if is_truthy(result := left(message)) else result
    if kind == "comparator" and node["value"] in ("eq", "ne") and children[1]["type"] == "literal":
        left, literal, expected = _compile_node(children[0], expression), children[1]["value"], node["value"] == "eq"
        if literal is None or isinstance(literal, str):  # Python, unlike JMESPath, has 1 == True
            return lambda message: (left(message) == literal) is expected

    def interpret_node(message: Any) -> Any:
        try:
            return _INTERPRETER.visit(node, message)
        except ValueError, TypeError, ArithmeticError, AttributeError, RecursionError:  # their messages quote the input
            raise ValueError(f"{expression!r} was applied to a value of the wrong type") from None

    return interpret_node


def _compile_field_chain(chain: FieldChain) -> Evaluator:
    if len(chain) == 2:  # the usual length, at half the cost of the loop
        root, member = chain

        def get_member(message: Any) -> Any:
            try:
                return message[root].get(member)
            except AttributeError, KeyError:
                return None

        return get_member

    def get_field(value: Any) -> Any:
        try:
            for name in chain:
                value = value.get(name)
        except AttributeError:
            return None
        return value

    return get_field
