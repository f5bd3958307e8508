"""Real wandb, offline. The server's absence is staged, since no test may dial out."""

from unittest.mock import Mock

import psutil
import pytest
import wandb

from agent_trainer.errors import UserError
from agent_trainer.training.logbook import Logbook
from tests.helpers import jsonl, train, weights
from tests.processes import named, survivors


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    yield
    wandb.teardown()


def test_wandb_gets_the_metrics_and_a_table_of_episodes(tmp_path, warm_model):
    train(tmp_path / "run", f"model.path={warm_model}", "log.wandb=offline")
    [record] = (tmp_path / "run" / "wandb").glob("offline-run-*/*.wandb")
    [table] = record.parent.rglob("episodes*.table.json")
    assert b"sampler/logprob_max_diff" in record.read_bytes() and "MAP:" in table.read_text()


def test_a_run_that_cannot_reach_wandb_logs_offline(tmp_path, monkeypatch, capsys):
    real = wandb.init

    def init(mode, **arguments):
        if mode == "online":
            raise wandb.errors.CommError("timed out")
        return real(mode=mode, **arguments)

    monkeypatch.setattr(wandb, "init", init)
    train(tmp_path / "run", "log.wandb=online", "rollout.max_reply_tokens=2")
    [record] = (tmp_path / "run" / "wandb").glob("offline-run-*/*.wandb")
    assert b"train/score" in record.read_bytes() and "wandb sync" in capsys.readouterr().err


@pytest.mark.parametrize("kind", [wandb.errors.UsageError, wandb.errors.AuthenticationError])
def test_a_missing_or_wrong_key_stops_the_run_at_its_start(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(wandb, "init", Mock(side_effect=kind("no key")))
    with pytest.raises(UserError, match=r"no key.*log\.wandb=offline"):
        train(tmp_path / "run", "log.wandb=online")


def test_a_run_outlives_wandbs_own_process(tmp_path, monkeypatch, capsys):
    record_step, killed = Logbook.record_step, []

    def after_a_kill(*arguments):
        if not killed:
            killed.extend(named(psutil.Process().children(recursive=True), "wandb-core"))
            for service in killed:
                service.kill()
            assert not survivors(killed)
        record_step(*arguments)

    monkeypatch.setattr(Logbook, "record_step", after_a_kill)
    folder = train(tmp_path / "run", "log.wandb=offline", "rollout.max_reply_tokens=2")
    assert killed and weights(folder, 2) and len(jsonl(folder / "metrics.jsonl")) == 3
    assert capsys.readouterr().err.count("wandb failed") == 1
