"""A sampled reply, as it grows."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent_trainer.chat.template import Chat
from agent_trainer.trajectory import FinishReason, Ids


@dataclass
class Reply:
    """A reply so far. After a stop string, `ids` end with the token that completed it.

    `text` leaves the stop string out, unless `read` was told to keep it.
    """

    ids: Ids = ()
    logprobs: tuple[float, ...] = ()
    versions: tuple[int, ...] = ()
    text: str = ""  # Only the part that later tokens cannot change.
    stop: str = ""  # The stop string that ended the reply.
    finish_reason: FinishReason | None = None
    grammar: str | None = None  # The grammar that the reply was sampled under.

    def read(self, chat: Chat, stops: Sequence[str], keeps_stop: bool, known: int) -> None:
        """Updates the text, and ends the reply at a stop string.

        The first `known` tokens have already been searched, and hold no stop string.
        """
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
