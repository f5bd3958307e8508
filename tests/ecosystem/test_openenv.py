"""A real OpenEnv server on loopback. `make test-ecosystem` installs it."""

import importlib.util
import json

import pytest

from envs.libraries.openenv import OpenEnvEnv
from tests.helpers import wait
from tests.libraries import documented, serving, trains

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("openenv"), reason="run make test-ecosystem"),
    pytest.mark.usefixtures("offline"),
]


def echo_server(sessions=1, **fields):
    from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
    from pydantic import create_model

    class Heard(Observation):
        text: str

    class Echo(Environment):
        SUPPORTS_CONCURRENT_SESSIONS = True
        state = State()

        def reset(self, seed=None, **_):
            self.turns = 0
            return Heard(text=f"Say {seed % 7}.")

        def step(self, action, **_):
            said, self.turns = action.model_dump(exclude={"metadata"}), self.turns + 1
            if said == {"message": "crash"}:
                raise KeyError("a bug")
            ended = self.turns == 2
            return Heard(text=json.dumps(said), reward=0.5, done=ended, metadata={"success": ended})

    say = create_model("Say", __base__=Action, **fields or {"message": (str, ...)})
    return serving(create_fastapi_app(Echo, say, Heard, max_concurrent_envs=sessions))


def played(address, *replies):
    async def main():
        env = OpenEnvEnv(address)
        await env.preflight()
        try:
            await env.reset(seed=1)
            return env, [await env.step(reply) for reply in replies]
        finally:
            await env.close()

    return wait(main())


@pytest.mark.parametrize("sessions", [1, 4])
def test_it_trains_within_the_servers_limit_on_sessions(sessions):
    with echo_server(sessions) as address:
        settings = (f"env.id={address}", f"env.sessions={sessions}", "run.deterministic=true")
        last = trains(*documented("env=openenv"), *settings).metrics[-1]
    assert (last["train/score"], last["train/turns"], last["eval/success"]) == (1, 2, 1)


def test_a_structured_action_is_json_and_a_wrong_one_is_invalid():
    with echo_server(row=(int, ...), column=(int, ...)) as address:
        env, steps = played(address, "no", '{"row": "x"}', 'So: {"row": 1, "column": 2}')
    assert '"column"' in env.system_prompt
    assert [step[4].get("invalid_action") for step in steps] == [True, True, None]
    assert steps[2][:2] == ('{"row": 1, "column": 2}', 0.5)


def test_a_fault_of_the_server_is_raised_and_not_scored():
    with echo_server() as address, pytest.raises(RuntimeError, match="a bug"):
        played(address, "crash")


def test_a_tool_environment_lists_and_calls_its_tools():
    from fastmcp import FastMCP
    from openenv.core.env_server import Observation, State, create_fastapi_app
    from openenv.core.env_server.mcp_environment import MCPEnvironment
    from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation

    class Tools(MCPEnvironment):
        state = State()

        def __init__(self):
            tools = FastMCP("tools")
            tools.tool(name="double")(lambda n: 2 * n)
            super().__init__(tools)

        def reset(self, **_):
            return Observation()

        def _step_impl(self, action, **_):
            raise AssertionError(action)

    with serving(create_fastapi_app(Tools, CallToolAction, CallToolObservation)) as address:
        env, [step] = played(address, '{"tool_name": "double", "arguments": {"n": 21}}')
    assert '"double"' in env.system_prompt and "42" in step[0]
