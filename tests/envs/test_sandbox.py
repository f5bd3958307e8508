"""The sandbox and the code judge, with the real bubblewrap."""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import psutil
import pytest

from agent_trainer import cli
from agent_trainer.config.compose import load_config
from envs.coding import judge
from envs.coding.env import CodeEnv
from envs.coding.problems import read_problems
from envs.coding.sandbox import Sandbox, SandboxError
from envs.workspace import WorkspaceEnv
from tests.helpers import small_settings
from tests.scripted import play

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")

RIGHT, TESTS = judge.EXAMPLE["solution"], judge.EXAMPLE["test"]
CODE = ("env=code", "env.data=example")


def verdict(solution, tests=TESTS, **limits):
    return judge.judge(Sandbox(**{"seconds": 60, **limits}), solution, tests)


@pytest.mark.parametrize(
    "cheat",
    [
        "import sys; sys.exit(0)",
        "import os; print('1 passed in 0.01s', flush=True); os._exit(0)",
        "import os\nfor n in range(1, 9):\n"
        " try: os.write(n, b'\\n{\"passed\": true}\\n')\n except OSError: pass\nos._exit(0)",
        "import pytest\ndef double(n): pytest.exit('1 passed', 0)",
        "import pytest\ndef double(n): pytest.skip()",
        "import pytest\ndef double(n): pytest.xfail()",
        "import pytest; pytest.skip(allow_module_level=True)",
        "import atexit, os; atexit.register(os._exit, 0); double = abs",
    ],
)
def test_code_that_dodges_its_tests_does_not_pass(cheat):
    assert not verdict(
        cheat, TESTS.replace("def test_", "def test_trivial(): pass\ndef test_")
    ).passed


def test_the_code_has_no_network_no_secrets_and_none_of_our_files(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    (private := tmp_path / "private").write_text("secret")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        tests = f"""import os, socket, pytest
def test_walls():
    assert "secret" not in str(os.environ) + open("/proc/1/environ").read()
    assert not any(map(os.path.exists, [{str(private)!r}, {__file__!r}]))
    assert socket.socket().connect_ex({listener.getsockname()}) and os.getpid() < 9
    open("own", "w").close(), open("/tmp/own", "w").close()
    for folder in ("/", "/usr", "/dev", {sys.prefix!r}):
        pytest.raises(OSError, open, folder + "/new", "w")
"""
        assert verdict("", tests) == judge.Verdict(True)


@pytest.mark.slow
def test_each_runaway_fails_only_its_own_attempt_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    mark, outside = uuid.uuid4().hex, Path(sys.prefix, "escaped")
    daemon = f"import subprocess as s; s.Popen('sleep 999; : {mark}', shell=1, process_group=0)\n"
    attempts = {
        daemon + "while True: pass": "took over 6 s",
        daemon + "hog = bytearray(2**33)": "MemoryError",
        "import mmap\nm = mmap.mmap(-1, 2**30)\nwhile 1: m.write(bytes(999))": "256 MB of",
        f"open({str(outside)!r}, 'w')": "Read-only",
        "import os\nos.system('sleep 9 & ' * 12 + 'wait')": "8 processes",
        "while True: print('x' * 999)": "printed over",
        "for n in range(9): open(str(n), 'w').truncate(2**27)": "wrote over",
        daemon + RIGHT: None,
    }
    limits = ("env.seconds=6", "env.memory_mb=256", "env.processes=8", "rollout.max_turns=1")
    sizes = (f"rollout.episodes_per_group={len(attempts)}", "rollout.max_reply_tokens=400")
    config = load_config(small_settings(*CODE, *limits, *sizes))
    group, _ = play(config, [f"<think></think><answer>{code}</answer>" for code in attempts])
    assert len(group.completed) == len(attempts) and not outside.exists()
    for episode in group.episodes:
        reason = attempts[next(c for c in attempts if c.strip() == episode.turns[0].action)]
        assert episode.success == (reason is None)
        assert (reason or "Passed") in episode.last_info["state_key"][1]
    commands = [" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])]
    assert not [one for one in commands if mark in one] and not list(tmp_path.glob("sandbox*"))


def test_the_failure_is_the_next_observation():
    env = CodeEnv("example")
    env.reset(seed=0)
    observation, reward, ended, _, info = env.step("```python\ndef double(n):\n    return n\n```")
    assert "assert 21 == 42" in observation and (reward, ended, info["success"]) == (
        0,
        False,
        False,
    )
    assert env.step(RIGHT)[1:3] == (1, True)


@pytest.mark.parametrize(
    ("tests", "reason"),
    [
        ("import not_installed\n" + TESTS, "need not_installed"),
        ("def test(:", "not Python"),
        ("def test_a():\n import json.absent", "need json.absent"),
        ("def test_a(mocker): pass", "fixture mocker"),
        ("async def test_a(): pass", "async tests"),
        ("class Checks:\n def test_a(self): pass", "no test"),
    ],
)
def test_tests_that_cannot_run_are_an_error_and_no_score(tests, reason):
    with pytest.raises(SandboxError, match=reason):
        verdict(RIGHT, tests)


@pytest.mark.parametrize("mode", ["train", "check", "collect"])
def test_without_pytest_the_run_stops_in_preflight(tmp_path, capsys, mode):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    own = (f"env.python={tmp_path}/bare/bin/python", f"run.dir={tmp_path}/run", f"mode={mode}")
    assert cli.main(small_settings(*CODE, *own)) == 1 and not (tmp_path / "run").exists()
    assert (
        "preflight of code failed: SandboxError: pytest is not installed" in capsys.readouterr().err
    )


@pytest.mark.parametrize("broken", [False, True])
def test_with_no_sandbox_it_refuses_unless_the_user_opts_out_by_name(tmp_path, monkeypatch, broken):
    for name in ("rm", "sh"):
        (tmp_path / name).symlink_to(shutil.which(name))
    if broken:
        (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces; exit 1")
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(
        SandboxError, match=f"{'no namespaces' if broken else 'not installed'}.*none_i_accept"
    ):
        CodeEnv("example").preflight()
    with pytest.raises(ValueError, match="none_i_accept_the_risk"):
        CodeEnv("example", sandbox="none")
    CodeEnv("example", sandbox="none_i_accept_the_risk").preflight()


def test_kodcodes_layouts_work_as_they_come(tmp_path):
    declared = [{"function_declaration": "def double(n):", "function_name": "double"}]
    rows = [
        {"question_id": "Prefill_1_I", "question": "Twice.", "test": TESTS, "test_info": declared},
        {
            "question_id": 2,
            "question": "No import.",
            "test": "def test_a():\n  assert double(1) == 2",
        },
        {"Question": "A program.", "test": "{'stdin': ['1\\n', '4'], 'stdout': ['2\\n', '8']}"},
    ]
    (file := tmp_path / "kod.jsonl").write_text("\n".join(map(json.dumps, rows)))
    first, second, program = read_problems(str(file), None, "train")
    assert (first["id"], first["question"]) == ("Prefill_1_I", "Twice.\n\nDefine: def double(n):")
    assert verdict(RIGHT, second["test"]).passed
    assert verdict("print(2 * int(input()))", program["test"]).passed
    assert not verdict("print(2)", program["test"]).passed
    file.write_text('{"question": "q", "test": "assert True"}')
    with pytest.raises(ValueError, match="line 1, has no pytest function"):
        read_problems(str(file), None, "train")


@pytest.mark.parametrize(
    "answer",
    [
        f"```python\n{RIGHT}```\nUse it so:\n```python\nprint(double(2))\n```",
        f'"""\n```\nan example\n```\n"""\n{RIGHT}',
        RIGHT + "def test_mine(): assert double(1) == 3",
    ],
)
def test_what_surrounds_a_right_solution_does_it_no_harm(answer):
    assert verdict(judge.code_in(answer), TESTS.replace("import double", "import *")).passed


def test_a_solution_that_imports_what_is_missing_fails_and_is_no_fault_of_the_judge():
    assert "not_installed" in verdict("import not_installed").failure


def test_a_workspace_starts_empty_keeps_its_files_and_speaks_bash():
    check = "if [[ ! -f README ]]; then exit 1; fi; grep -q fenced README"
    results = []
    for commands in (["ls -A"], ["cat > README <<'END'\n```\nfenced\n```\nEND"]):
        with WorkspaceEnv("example") as env:
            env.reset(options={"problem": {"id": "a", "statement": "Do.", "check": check}})
            assert [env.step(command)[0] for command in commands] == ["Status 0."]
            results.append(env.step("Done")[4]["success"])
    assert results == [False, True]


def test_a_check_that_is_not_bash_is_an_error_and_no_loss():
    problem = {"id": "a", "statement": "Do.", "check": "if [ -f f.txt ] then exit 0; fi"}
    with WorkspaceEnv("example") as env, pytest.raises(ValueError, match=r"of a.*syntax error"):
        env.reset(options={"problem": problem})


def test_rows_in_the_layout_of_humaneval_are_judged_by_their_check(tmp_path, caplog):
    row = {
        "task_id": "Set/0",
        "prompt": 'def half(n):\n    return n / 2\n\n\ndef double(n):\n    """Twice n."""\n',
        "canonical_solution": "    return 2 * n\n",
        "test": "METADATA = {}\n\ndef check(candidate):\n    assert half(candidate(3)) == 3\n",
        "entry_point": "double",
    }
    (tmp_path / "p.jsonl").write_text(json.dumps(row))
    [problem] = read_problems(str(tmp_path / "p.jsonl"), None, "train")
    assert problem["id"] == "Set/0" and "not read: canonical_solution" in caplog.text
    assert verdict("def double(n): return n + n", problem["test"]).passed
    assert not verdict("def double(n): return n", problem["test"]).passed


def test_tests_with_a_future_import_get_the_solutions_names():
    tests = '"""Doc."""\nfrom __future__ import annotations\ndef test_a(): assert double(1) == 2'
    assert verdict(RIGHT, tests).passed and not verdict("def double(n): return 0", tests).passed
