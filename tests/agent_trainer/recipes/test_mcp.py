"""Tools from a real MCP server, over HTTP on loopback and over standard streams."""

import os
import shlex
import sys

import pytest

import agent_trainer as at
from tests.gateways import free_port
from tests.helpers import ROWS, SMALL_BASE, write_rows
from tests.libraries import documented, serving, trains
from tests.scripted import play_rows

pytestmark = pytest.mark.usefixtures("offline")
ROOMY = ("rollout.max_reply_tokens=200", "rollout.episodes_per_group=2")
SERVER = """
import os
from mcp.server import MCPServer

server, total = MCPServer("counter"), 0

@server.tool()
def add(amount: int) -> int:
    "Adds to the counter."
    global total
    if amount < 0:
        os._exit(1)
    total += amount
    return total

if __name__ == "__main__":
    server.run()
"""


def call(amount):
    return f'<tool_call>{{"name": "add", "arguments": {{"amount": {amount}}}}}</tool_call>'


def nothing(completions, **_):
    return [0.0] * len(completions)


@pytest.fixture
def command(tmp_path):
    (tmp_path / "counter.py").write_text(SERVER)
    return shlex.join([sys.executable, os.fspath(tmp_path / "counter.py")])


@pytest.mark.slow
def test_a_server_at_an_address_is_offered_to_a_model_that_trains(tmp_path):
    exec(SERVER, names := {"__name__": "counter"})
    with serving(names["server"].streamable_http_app()) as address:
        write_rows(tmp_path / "rows.jsonl")
        (tmp_path / "mine.py").write_text("exact = lambda prompts, **_: [0] * len(prompts)")
        run = trains(
            *(a.replace("http://127.0.0.1:8000", address) for a in documented("env=dataset"))
        )
        group = play_rows(
            [call(5)],
            *ROOMY,
            "rollout.max_turns=1",
            rewards=[nothing],
            tools=[at.McpServer(f"{address}/mcp")],
        )
    assert all(
        "Adds to the counter." in row["input"] for row in run.turns(step=1) if not row["turn"]
    )
    assert names["total"] == 10 and [one.metrics["tool_errors"] for one in group.episodes] == [0, 0]


@pytest.mark.slow
def test_each_episode_has_a_session_of_its_own(command):
    group = play_rows(
        [call(5)], *ROOMY, "rollout.max_turns=3", f"env.mcp_servers={command}", rewards=[nothing]
    )
    for episode in group.episodes:
        assert "<tool_response>\n10\n" in episode.turns[2].prompt
        assert "<tool_response>\n15\n" not in episode.turns[2].prompt


@pytest.mark.slow
@pytest.mark.parametrize(("amount", "fails"), [('"many"', False), (-1, True)])
def test_the_models_mistake_is_told_to_it_but_a_server_that_dies_fails_the_episode(
    command, amount, fails
):
    group = play_rows(
        [call(amount)],
        *ROOMY,
        "rollout.max_turns=2",
        rewards=[nothing],
        tools=[at.McpServer(command)],
    )
    for episode in group.episodes:
        assert episode.failed == fails
        assert "the MCP server" in episode.error if fails else "Error:" in episode.turns[1].prompt


@pytest.mark.slow
def test_a_command_gets_the_trainers_environment_variables(command, tmp_path, monkeypatch):
    monkeypatch.setenv("START", "40")
    (tmp_path / "counter.py").write_text(SERVER.replace("), 0", '), int(os.environ["START"])'))
    tools = [at.McpServer(command)]
    group = play_rows([call(2)], *ROOMY, "rollout.max_turns=2", rewards=[nothing], tools=tools)
    assert "<tool_response>\n42\n" in group.episodes[0].turns[1].prompt


def test_a_server_that_is_not_there_stops_the_run_before_it_starts():
    with pytest.raises(at.UserError, match="cannot list the tools: the MCP server http"):
        at.train(
            *SMALL_BASE,
            f"env.mcp_servers=http://127.0.0.1:{free_port()}/mcp",
            dataset=ROWS,
            rewards=[nothing],
        )
