import signal
from contextlib import chdir

import pytest

from tests.black_box.support import TINY, bring_user_envs, trainer


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    """Each test runs in a folder of its own, which holds only the user's environments."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGUSR1)}
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AGENT_TRAINER_TOKEN", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    bring_user_envs(tmp_path)
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture(scope="session")
def climber(tmp_path_factory):
    """A model folder. It was warm started on `Climb`, and mostly writes well-formed replies."""
    home = tmp_path_factory.mktemp("climber")
    bring_user_envs(home)
    with chdir(home):
        trainer(
            TINY,
            "env=custom env.id=user_envs.py:Climb run.dir=run run.steps=0 rollout.max_turns=4",
            "warm_start.steps=60 warm_start.lr=2e-2 warm_start.episodes_per_step=4",
            "warm_start.random_action_share=0.4 rollout.history_turns=null",
        )
    return home / "run" / "checkpoints" / "step_0" / "model"
