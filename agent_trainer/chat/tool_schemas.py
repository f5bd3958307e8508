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
        return utils.get_json_schema(_as_plain_function(tool))
    except (utils.DocstringParsingException, utils.TypeHintParsingException, NameError) as error:
        raise UserError(
            f"{describe('tool', tool)} needs a docstring, and a type hint on each argument: {error}"
        ) from error


def _as_plain_function(tool: Callable[..., Any]) -> Callable[..., Any]:
    """A function with the tool's name, docstring and free arguments, which transformers can read.

    A `functools.partial` hides the arguments that it binds. transformers requires an `Args:`
    section, so one is added if the docstring has none.
    """
    function, bound = tool, set[str]()
    if isinstance(tool, functools.partial):
        function = tool.func
        bound = set(inspect.signature(function).bind_partial(*tool.args, **tool.keywords).arguments)
    signature = inspect.signature(function, eval_str=True)
    free = {name: one for name, one in signature.parameters.items() if name not in bound}
    hints = {name: one.annotation for name, one in free.items()}
    hints["return"] = signature.return_annotation
    plain = functools.wraps(function)(lambda: None)
    plain.__name__ = name_of(tool)
    plain.__signature__ = signature.replace(parameters=[*free.values()])  # type: ignore[attr-defined]
    plain.__annotations__ = {n: hint for n, hint in hints.items() if hint is not signature.empty}
    has_own_doc = "__doc__" in getattr(tool, "__dict__", ())
    text = plain.__doc__ = inspect.getdoc(tool if has_own_doc else function)
    if text and free and "Args:" not in text:
        summary = text.partition("Returns:")[0].strip()
        plain.__doc__ = "\n    ".join([f"{summary}\n\nArgs:", *(f"{n}: {n}" for n in free)])
    return plain
