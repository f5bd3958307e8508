"""Instructions, from a Jinja template."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import jinja2

from envs.files import MAX_SETTINGS_MIB, read_text


@lru_cache(maxsize=256)
def render(folder: Path, template: str, **facts: Any) -> str:
    """Fill in a template in `folder`, given by name, or the template file at a path."""
    built_in = {path.stem: path for path in folder.glob("*.j2")}
    path = built_in.get(template, Path(template).expanduser())
    if not path.is_file():
        names = ", ".join(sorted(built_in))
        raise ValueError(f"prompt must be one of {names} or a template file, not {template!r}")
    # The result is a prompt and not HTML, so nothing is escaped.
    jinja = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True)
    try:
        return jinja.from_string(read_text(path, MAX_SETTINGS_MIB)).render(facts).strip()
    except jinja2.TemplateError as error:
        raise ValueError(
            f"the prompt template {path} is broken: {error}. "
            f"It can use {', '.join(facts) or 'no variables'}"
        ) from error
