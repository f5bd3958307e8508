"""A section of the config, and what each of its keys declares about a run's identity."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


@dataclass(frozen=True)
class Affects:
    """Which results a config key changes. Every key carries one, as an annotation:

        temperature: Annotated[float, Affects(train=True, eval=True, collect=True)]

    Two commands name the same run when they agree on every key that affects its mode. `before`
    is the value that runs had before the key existed. A key that has this value counts as absent,
    so adding a key leaves every stored run in its place.
    """

    train: bool = False
    eval: bool = False
    collect: bool = False
    before: Any = None
    is_added: bool = False

    def added(self, before: Any) -> "Affects":
        """A copy for a key that is newer than the first release, whose runs had `before`."""
        return replace(self, before=before, is_added=True)


PLAY = Affects(train=True, eval=True, collect=True)
TRAINING = Affects(train=True)
BATCHES = Affects(train=True, collect=True)
EVALUATION = Affects(eval=True)
COLLECTION = Affects(collect=True)
NO_RESULT = Affects()  # Such a key may change when a run resumes, and alters rounding at most.


class Section(BaseModel):
    """A group of config keys. Its values are immutable, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def declared(cls, name: str) -> Affects | None:
        """The `Affects` annotation of a key. A key that holds a section has none."""
        notes = cls.model_fields[name].metadata if name in cls.model_fields else ()
        return next((note for note in notes if isinstance(note, Affects)), None)

    @model_validator(mode="before")
    @classmethod
    def _fill_in_added_keys(cls, values: Any) -> Any:
        """Gives each missing key that was added later its `before` value, so old settings load."""
        if not isinstance(values, dict):
            return values
        notes = {name: cls.declared(name) for name in cls.model_fields if name not in values}
        return values | {name: one.before for name, one in notes.items() if one and one.is_added}
