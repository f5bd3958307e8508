"""The commands of the stored runs, and the script that made `tests/fixtures/release_0_2`.

0.2.0 ran `python -m tests.black_box_0_2.stored tests/fixtures/release_0_2` once. That folder is
never written again, and these commands never change.
"""

import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from agent_trainer.client import Swarm
from tests.black_box.support import gateway, trainer
from tests.black_box_0_2.support import HERE, ROWS, command, write_jsonl

_TINIEST = "model.tiny.width=4 model.tiny.heads=1 optim.name=adamw"
COMMANDS = {
    "rows": command(
        f"{_TINIEST} run.name=rows env=dataset env.data=rows.jsonl env.prompt=Say:{{answer}} "
        "env.rewards=[mine.py:lucky] rollout.source=mine.py:Counting"
    ),
    "forks": command(
        f"{_TINIEST} run.name=forks env=custom env.id=mine.py:Door rollout.reply_format=raw "
        "algo=forked model.lora.rank=1 log.token_ids=true"
    ),
    "swarm": command(f"{_TINIEST} run.name=swarm env=swarm run.eval_every=0"),
}
_REPLAY = "mode=replay cluster=inline replay.episode=eval1-0 replay.continuations=2"


def _kill_a_swarm():
    """It is killed when one whole group and half of another are in the journal alone."""
    with gateway(COMMANDS["swarm"], cwd=".") as served:
        swarm = Swarm(served.url)
        for problem, reward in (("whole", 0.25), ("whole", 0.75), ("half", 0.5)):
            with swarm.episode(problem) as episode:
                served.chat(episode, problem)
                episode.end(reward)
            assert episode.recorded


def write_fixture(target):
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        shutil.copy(HERE / "mine.py", ".")
        write_jsonl("rows.jsonl", ROWS)
        trainer(COMMANDS["rows"])
        trainer(COMMANDS["forks"])
        trainer(_REPLAY, f"replay.run={next(Path('runs').glob('forks-*'))}")
        _kill_a_swarm()
        shutil.copytree("runs", target, ignore=shutil.ignore_patterns(".lock", ".staging"))


if __name__ == "__main__":
    write_fixture(Path(sys.argv[1]).resolve())
