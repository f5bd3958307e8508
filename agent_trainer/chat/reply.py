"""A sampled reply, as it grows."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent_trainer.chat.template import Chat
from agent_trainer.trajectory import FinishReason, Ids


@dataclass
class Reply:
    """`ids` end with the token that completed a stop string, which `text` leaves out."""

    ids: Ids = ()
    logprobs: tuple[float, ...] = ()
    versions: tuple[int, ...] = ()
    text: str = ""  # So far, and only what later tokens cannot change.
    stop: str = ""  # The string that ended it.
    finish_reason: FinishReason | None = None
    grammar: str | None = None  # That it was drawn under.

    def read(self, chat: Chat, stops: Sequence[str], keeps_stop: bool, known: int) -> None:
        """Updates the text, and ends the reply at a stop string. `known` tokens hold none."""
        text = chat.sampled_reply(self.ids)[0]
        if any(stop in text for stop in stops):
            for count in range(known + 1, len(self.ids) + 1):
                text = chat.sampled_reply(self.ids[:count])[0]
                if found := [(text.index(stop), stop) for stop in stops if stop in text]:
                    break
            end, self.stop = min(found)
            self.ids, self.logprobs = self.ids[:count], self.logprobs[:count]
            self.versions, self.finish_reason = self.versions[:count], "stop"
            text = text[:end] + (self.stop if keeps_stop else "")
        elif not self.finish_reason:  # It may end in part of a character or of a stop string.
            text = text.rstrip("\ufffd")
            text = text[: max(0, len(text) + 1 - max(map(len, stops), default=1))]
        self.text = text
