"""Trajectory files with known contents."""

import json

from envs.sokoban import SokobanEnv

BOARD = "######\n#PO__#\n#_X__#\n#____#\n#____#\n######"


def game(moves=("Down", "Down"), episode="a", **changes):
    """The teacher's rows. Its last map is `######/#_O??#/#_X??#/#P_??#/#__??#/######`."""
    env = SokobanEnv(size=6)
    info, rows = env.reset(options={"problem": BOARD})[1], []
    for turn, move in enumerate([*moves, "Left"]):
        row = {
            "episode_id": episode,
            "turn": turn,
            "output": env.teacher(),
            "action": move,
            "score": 1.0,
            "info": info,
        }
        rows.append(row | changes)
        info = env.step(move)[4]
    return rows


def write(folder, rows, step=1):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{step}.jsonl"
    path.write_text(
        "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8"
    )
    return path


def map_reply(rows, action="Left"):
    lines = "\n".join(map(" ".join, rows.split("/")))
    return f"<think>MAP:\n{lines}\nPLAN: Go.</think><answer>{action}</answer>"


PERFECT = map_reply("?????/?___?/?_P_?/?___?/?????")
STYLES = {
    "roles": "{role}\n{text}\n",
    "markers": "<|im_start|>{role}\n{text}<|im_end|>\n",
    "bare": "{text}\n",
}


def ragen_row(*replies, style="roles", **fields):
    """The system prompt has a perfect example, and every observation the position (2, 2)."""
    status = "_ _ _\n_ P _\n_ _ _\nPosition: (2, 2) | Step: {} | Boxes on target: 0/1"
    messages = [("system", f"Play. Example:\n{status.format(0)}\n{PERFECT}")]
    for step, reply in enumerate(replies):
        messages += [("user", status.format(step)), ("assistant", reply)]
    text = "".join(STYLES[style].format(role=role, text=text) for role, text in messages)
    return {"input": text, "output": text, "gts": None, "score": 0.5, "step": 1} | fields
