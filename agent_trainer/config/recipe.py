"""What a recipe adds to the config, and how the core finds recipes without naming any."""

import importlib
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ValidationError, model_validator

from agent_trainer.config.kinds import URL, Count, NonNegative, Text
from agent_trainer.config.section import NO_RESULT, PLAY, Section
from agent_trainer.errors import UserError


class RecipeSettings(Section):
    """The config section of a recipe, which is a `Source` that ships with agent-trainer.

    A folder `recipes/<name>` holds a subclass called `Settings` in its `settings.py`. That gives
    the config a section `<name>`, and the recipe runs when the section is not null.
    """

    source: ClassVar[str]  # The recipe's Source, as `module:name`.
    # The preset that fills the section, if not `experiment=<name>`.
    preset: ClassVar[str | None] = None
    repeatable: ClassVar[bool] = True  # Whether `run.deterministic` can make it repeat exactly.
    makes_problems: ClassVar[bool] = False  # Whether it plays problems that no task lists.

    def covers(self, task: str, config: Any) -> bool:
        """Whether the recipe makes the groups of this task."""
        return True

    def faults(self, config: Any) -> Iterator[str]:
        """A message for each way in which the rest of the config does not suit the recipe."""
        yield from ()


class FrozenModelSettings(Section):
    """Settings of a model that samples but is never trained. See `Task.add_frozen_model`.

    `path` is a hub name, a folder, or an API's name for its model. `backend` is `native`, `vllm`
    or `api`, and the last needs a `base_url`. It samples at `temperature`, which is 0 unless it is
    given, and its replies have at most `max_reply_tokens`, which is 256.
    """

    path: Annotated[Text | None, PLAY]
    backend: Annotated[Literal["native", "vllm", "api"], PLAY] = "native"
    base_url: Annotated[Text | None, NO_RESULT] = None
    temperature: Annotated[NonNegative, PLAY] = 0.0
    max_reply_tokens: Annotated[Count, PLAY] = 256

    @classmethod
    def named(cls, name: str | Path, **settings: Any) -> Self:
        """Settings from a hub name, a folder, or `MODEL@URL` for a model behind an API."""
        name = str(name)
        if behind_api := re.fullmatch(r"(.+?)@(https?://.*)", name):
            settings |= {"backend": "api", "base_url": behind_api[2]}
        try:
            return cls(path=behind_api[1] if behind_api else name, **settings)
        except ValidationError as error:
            raise UserError(f"a frozen model is not valid: {error.errors()[0]['msg']}") from None

    @model_validator(mode="after")
    def _url_goes_with_the_api(self) -> Self:
        is_url = re.fullmatch(URL, self.base_url or "")
        if not is_url if self.backend == "api" else self.base_url:
            raise ValueError(
                "a frozen model takes backend=api and a base_url together, as in "
                "http://127.0.0.1:8000/v1, with no password: the key comes from OPENAI_API_KEY"
            )
        return self


def installed_recipes() -> dict[str, type[RecipeSettings]]:
    """The settings of every recipe that has a folder, by the name of its section."""
    folders = pkgutil.iter_modules([str(Path(__file__).parents[1] / "recipes")])
    return {
        name: importlib.import_module(f"agent_trainer.recipes.{name}.settings").Settings
        for name in sorted(folder.name for folder in folders if folder.ispkg)
    }
