"""An agent for AppWorld, which runs as servers of its own: `appworld serve environment --port N`.

A server holds one task at a time, so give as many as should run at once.

python main.py experiment=swarm rollout.max_context_tokens=8192
python -m examples.appworld_agent data/datasets/train.txt --servers http://127.0.0.1:9000
"""

import argparse
import queue
import re
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import openai

from agent_trainer.client import Episode, Swarm, overflowed

_MAX_TURNS = 25
_MAX_OUTPUT_CHARACTERS = 4000
_SYSTEM = """You do tasks for your supervisor in a Python shell, one step at a time.
End each reply with one block of code between ```python and ```. You then see what it printed.
`apis.api_docs.show_app_descriptions()` lists the apps.
`apis.api_docs.show_api_descriptions(app_name=...)` lists an app's functions.
`apis.api_docs.show_api_doc(app_name=..., api_name=...)` explains one.
`apis.supervisor.show_account_passwords()` gives your supervisor's passwords.
When you are done, call `apis.supervisor.complete_task()`, with `answer=...` if one is asked for."""


def play(
    shared: openai.OpenAI, servers: queue.Queue[httpx.Client], task_id: str, episode: Episode
) -> None:
    llm = shared.with_options(base_url=episode.base_url, api_key=episode.api_key)
    server = servers.get()
    try:
        task = _call(server, task_id, "initialize", experiment_name=f"swarm_{server.base_url.port}")
        _converse(llm, server, task)
        verdict = _call(server, task_id, "evaluate", suppress_errors=True)
        _call(server, task_id, "close")
    finally:
        servers.put(server)
    score = len(verdict["passes"]) / max(1, verdict["num_tests"])
    episode.end(0.5 * score + verdict["success"], verdict["success"], metrics={"score": score})


def _converse(llm: openai.OpenAI, server: httpx.Client, task: dict[str, Any]) -> None:
    about = ", ".join(f"{name}: {value}" for name, value in task["supervisor"].items())
    observation = f"Supervisor: {about}\nTask: {task['instruction']}"
    messages: list[Any] = [{"role": "system", "content": _SYSTEM}]
    for _ in range(_MAX_TURNS):
        messages.append({"role": "user", "content": observation[:_MAX_OUTPUT_CHARACTERS]})
        message = llm.chat.completions.create(model="", messages=messages).choices[0].message
        if overflowed(message.content):
            return
        messages.append(message)
        observation = "There was no block of code in your reply."
        if blocks := re.findall(r"```python\n(.*?)```", message.content or "", re.S):
            observation = _call(server, task["task_id"], "execute", code=blocks[-1])
            if _call(server, task["task_id"], "task_completed"):
                return


def _call(server: httpx.Client, task_id: str, route: str, **body: Any) -> Any:
    """A server's fault aborts the episode. It is never a reward of 0."""
    return (
        server.post(f"/{route}", json={"task_id": task_id, **body})
        .raise_for_status()
        .json()["output"]
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Trains an AppWorld agent through the gateway.")
    add = parser.add_argument
    add("tasks", type=Path, help="a file of task ids, such as AppWorld's data/datasets/train.txt")
    add("--held_out", type=Path, metavar="FILE", help="ids to evaluate on, 4 times each")
    add("--servers", nargs="+", required=True, metavar="URL")
    add("--url", default="http://127.0.0.1:8000")
    add("--task", help="its name in a mix")
    options = parser.parse_args(argv)
    training = options.tasks.read_text("utf-8-sig").split()
    held_out = options.held_out.read_text("utf-8-sig").split() if options.held_out else []
    servers: queue.Queue[httpx.Client] = queue.Queue()
    for url in options.servers:
        servers.put(httpx.Client(base_url=url, timeout=600))
    shared = openai.OpenAI(base_url=options.url, api_key="none", max_retries=0, timeout=3600)
    Swarm(options.url, options.task).train(
        partial(play, shared, servers), training, held_out, eval_repeats=4, workers=servers.qsize()
    )


if __name__ == "__main__":
    main()
