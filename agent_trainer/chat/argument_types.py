"""The types that a tool's schema allows for an argument, for syntaxes that write values as text."""

from collections.abc import Iterator, Mapping
from typing import Any

Schema = Mapping[str, Any]

_TYPE_NAMES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
    list: "array",
    dict: "object",
}


def alternatives(argument: Any, parameters: Schema, seen: tuple[str, ...] = ()) -> Iterator[Schema]:
    """The schemas that an argument may fit, each with one `type`. An untyped argument is text.

    `parameters` is the tool's whole schema, which a `$ref` points into.
    """
    match argument:
        case {"$ref": str(reference)}:
            if reference not in seen:
                target = _referred_to(reference, parameters)
                yield from alternatives(target, parameters, (*seen, reference))
        case {"enum": [*values]}:
            yield from ({"type": _TYPE_NAMES[type(value)], "const": value} for value in values)
        case {"const": value}:
            yield {"type": _TYPE_NAMES[type(value)], "const": value}
        case {"type": str()}:
            yield argument
        case {"type": [*names]}:
            yield from ({**argument, "type": name} for name in names)
        case {"anyOf": [*options]} | {"oneOf": [*options]} | {"allOf": [*options]}:
            for option in options:
                yield from alternatives(option, parameters, seen)
        case _:
            yield {"type": "string"}


def with_plain_types(tool: Any) -> Any:
    """The tool as transformers' parser needs it, which follows no `$ref` and reads no `enum`."""
    match tool.get("function", tool) if isinstance(tool, Mapping) else None:
        case {"name": name, "parameters": {"properties": dict(arguments)} as parameters}:
            plain = {  # The argument itself stays among them, for its `nullable`.
                key: {"anyOf": [*alternatives(argument, parameters), argument]}
                for key, argument in arguments.items()
            }
            return {"name": name, "parameters": {"properties": plain}}
    return tool


def _referred_to(reference: str, parameters: Schema) -> Any:
    target: Any = parameters
    for key in reference.split("/")[1:]:
        target = target.get(key) if isinstance(target, Mapping) else None
    return target
