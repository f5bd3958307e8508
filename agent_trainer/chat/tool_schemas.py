"""A Python function as the JSON schema that tells a model how to call it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from agent_trainer.errors import UserError
from agent_trainer.user_code.faults import describe, name_of


def tool_schema(tool: Callable[..., Any] | Mapping[str, Any]) -> dict[str, Any]:
    """The schema of a tool in OpenAI's form, as the `tools` of `warm_start.data` takes it.

    It comes from the function's type hints and docstring. An `Args:` section in Google's style
    describes the arguments. A schema that is given in place of a function is returned as it is.
    """
    if isinstance(tool, Mapping):
        return dict(tool)
    from transformers.utils import chat_template_utils as utils  # Slow to import.

    try:
        return utils.get_json_schema(_with_every_argument_described(tool))
    except (utils.DocstringParsingException, utils.TypeHintParsingException, NameError) as error:
        raise UserError(
            f"{describe('tool', tool)} needs a docstring, and a type hint on each argument: {error}"
        ) from error


def _with_every_argument_described(tool: Callable[..., Any]) -> Callable[..., Any]:
    """The tool, with an `Args:` section added if its docstring has none.

    transformers requires that section, though a simple tool does not need it.
    """
    text, names = inspect.getdoc(tool), inspect.signature(tool).parameters
    if not text or not names or "Args:" in text:
        return tool
    described = functools.wraps(tool)(lambda: None)
    described.__name__ = name_of(tool)
    described.__signature__ = inspect.signature(tool)  # type: ignore[attr-defined]
    summary = text.partition("Returns:")[0].strip()
    described.__doc__ = "\n    ".join([f"{summary}\n\nArgs:", *(f"{n}: {n}" for n in names)])
    return described
