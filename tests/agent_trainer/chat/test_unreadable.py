"""A template whose tool calls cannot be read stops a run that has tools, and no other."""

from pathlib import Path

import pytest

import agent_trainer as at
from agent_trainer.cli import main
from agent_trainer.cluster.worker import Worker
from tests.chat_families import UNREADABLE, forecast
from tests.gateways import OUTSIDE
from tests.helpers import ROWS, SMALL_BASE, write_rows
from tests.users_hooks import lottery

REFUSAL = r"cannot be read \('<run>probe_tool;count=7.*model\.chat_template"
TALK = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


@pytest.fixture(autouse=True)
def template(in_tmp_path):
    Path("template.jinja").write_text(UNREADABLE.template)


def train(*overrides, **arguments):
    settings = [*SMALL_BASE, "model.chat_template=template.jinja", *overrides]
    return at.train(*settings, dataset=ROWS, **arguments)


class Station:
    def read(self) -> str:
        """Reads the rain gauge."""
        return "Dry."


@pytest.mark.parametrize("mode", ["mode=check", "mode=train"])
@pytest.mark.parametrize("tools", [{"tools": [forecast]}, {"environment_factory": Station}])
def test_a_run_with_tools_stops_before_it_loads_weights(monkeypatch, mode, tools):
    monkeypatch.delattr(Worker, "load")
    with pytest.raises(at.UserError, match=REFUSAL):
        train(mode, rewards=lottery, **tools)


def test_so_does_a_warm_start_on_conversations_with_tools(monkeypatch, tmp_path):
    monkeypatch.delattr(Worker, "load")
    rows = [{"messages": TALK}, {"messages": TALK, "tools": [at.tool_schema(forecast)]}]
    data = write_rows(tmp_path / "talk.jsonl", rows)
    with pytest.raises(at.UserError, match=REFUSAL):
        train(f"warm_start.data={data}", "warm_start.steps=1", rewards=lottery)


@pytest.mark.parametrize("mode", ["mode=check", "mode=train"])
def test_a_users_rollout_is_stopped_when_it_first_gives_tools(mode):
    async def play(problem, policy):
        await policy.chat(problem["prompt"], [forecast])
        return 0.0

    with pytest.raises(at.UserError, match=REFUSAL):
        train(mode, "check.episodes=0", rollout=play)


def test_a_run_without_tools_trains():
    assert train(rewards=lottery).metrics[-1]["step"] == 2


def test_the_check_of_a_gateway_warns(capsys):
    assert main([*OUTSIDE, "model.chat_template=template.jinja", "mode=check"]) == 0
    assert "refuses requests that have tools" in capsys.readouterr().err
