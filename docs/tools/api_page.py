"""The reference page of the Python API, from the source of the public names."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

import agent_trainer

_CLIENT_NAMES = ("Swarm", "Episode", "overflowed", "GatewayError", "RunFinished")
_BUILT_BY_USERS = (
    "Branch",
    "Episode",
    "Group",
    "Problem",
    "Judge",
    "McpServer",
    "Outcome",
    "client.Swarm",
)


def api_page() -> Iterator[str]:
    package = griffe.load("agent_trainer", search_paths=[Path(__file__).parents[2]])
    yield "# Python API"
    yield (
        "These are the public names of `import agent_trainer as at`, functions first, and then "
        "those of `agent_trainer.client`. [Training from Python](../python.md) and "
        "[Hooks](../hooks.md) show them in use."
    )
    for name in sorted(agent_trainer.__all__, key=lambda name: (name[0].isupper(), name)):
        yield from _entry(name, package[name])
    for name in _CLIENT_NAMES:
        yield from _entry(f"client.{name}", package["client"][name])


def _entry(title: str, thing: Any) -> Iterator[str]:
    yield f"## {title}"
    if thing.is_function or title in _BUILT_BY_USERS:
        yield f"```python\n{_signature(thing)}\n```"
    yield _markdown(thing.docstring.value)
    members = thing.members.values() if thing.is_class else ()
    for member in members:
        if member.docstring and not member.name.startswith("_"):
            heading = _signature(member) if member.is_function else _attribute(member)
            yield f"**`{heading}`**<br>\n{_markdown(member.docstring.value)}"


def _attribute(member: Any) -> str:
    return f"{member.name}: {member.annotation}" if member.annotation else member.name


def _signature(function: Any) -> str:
    """Of a function or a class's constructor, without annotations, which name private types."""
    kinds, parts = griffe.ParameterKind, list[str]()
    for parameter in function.parameters:
        if parameter.kind is kinds.keyword_only and not any(p.startswith("*") for p in parts):
            parts.append("*")
        if stars := {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind):
            parts.append(stars + parameter.name)
        elif parameter.name not in ("self", "cls"):
            default = "" if parameter.default is None else f"={parameter.default}"
            parts.append(parameter.name + default)
    decorators = [str(one.value) for one in function.decorators]
    is_awaited = "async" in function.labels and "asynccontextmanager" not in decorators
    return f"{'await ' if is_awaited else ''}{function.name}({', '.join(parts)})"


def _markdown(docstring: str) -> str:
    """An indented paragraph of a docstring is code, and the `Args:` section is a list."""
    blocks: list[str] = []
    for paragraph in docstring.split("\n\n"):
        if paragraph.startswith("    "):
            code = re.sub(r"^    ", "", paragraph, flags=re.M)
            blocks.append(f"```python\n{code}\n```")
        elif paragraph.startswith("Args:\n"):
            arguments = textwrap.dedent(paragraph.removeprefix("Args:\n"))
            blocks.append(re.sub(r"^(\w+):", r"- `\1`:", arguments, flags=re.M))
        else:
            blocks.append(paragraph)
    return "\n\n".join(blocks).replace("\n```\n\n```python\n", "\n\n")
