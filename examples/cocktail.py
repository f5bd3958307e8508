"""Two clients, each in a process of its own. The trainer's config alone sets their mix.

python main.py experiment=swarm_cocktail
python -m examples.cocktail problems.jsonl data/datasets/train.txt --servers http://127.0.0.1:9000
"""

import argparse
import multiprocessing
import multiprocessing.connection
import sys

from examples import appworld_agent, maths_agent


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs the maths and the AppWorld client.")
    add = parser.add_argument
    add("problems", help="for maths; the first 30 are held out")
    add("tasks", help="a file of AppWorld's task ids")
    add("--held_out_tasks", metavar="FILE")
    add("--servers", nargs="+", required=True, metavar="URL", help="of AppWorld")
    add("--url", default="http://127.0.0.1:8000")
    options = parser.parse_args()
    held_out = ["--held_out", options.held_out_tasks] if options.held_out_tasks else []
    maths = [options.problems, "--task", "maths", "--held_out", "30"]
    appworld = [options.tasks, "--task", "appworld", *held_out, "--servers", *options.servers]
    clients = [
        multiprocessing.Process(
            target=client.main, args=([*own, "--url", options.url],), daemon=True
        )
        for client, own in ((maths_agent, maths), (appworld_agent, appworld))
    ]
    for client in clients:
        client.start()
    while clients:
        multiprocessing.connection.wait([client.sentinel for client in clients])
        if any(client.exitcode for client in clients):
            sys.exit("a client failed, so the other is stopped too")
        clients = [client for client in clients if client.exitcode is None]


if __name__ == "__main__":
    main()
