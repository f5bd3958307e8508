"""Code that waits holds up its own episode and no other."""

import multiprocessing
import os
import pkgutil
import subprocess
import sys
import threading

import pytest

from agent_trainer.concurrency import together
from agent_trainer.hosting import host
from agent_trainer.rollout import adapters
from tests import waiting_hooks as hooks
from tests.scripted import play_rows


def play(env, *overrides, episodes=16, **options):
    settings = ["rollout.reply_format=raw", f"rollout.episodes_per_group={episodes}", *overrides]
    return play_rows("a", *settings, dataset=None, env=env, **options)


def meet(env, folder, *overrides, episodes=16):
    return play(env, f"env.folder={folder}", f"env.count={episodes}", *overrides, episodes=episodes)


def processes(group):
    return {episode.last_info["pid"] for episode in group.episodes}


@pytest.mark.slow
@pytest.mark.parametrize(("env", "count"), [(hooks.Meeting, 16), (hooks.AsyncMeeting, 1)])
def test_sixteen_episodes_pass_a_barrier_and_keep_their_state(tmp_path, env, count):
    group = meet(env, tmp_path)
    assert [episode.score for episode in group.completed] == [6] * 16
    assert len(processes(group)) >= count - 1 and not multiprocessing.active_children()


def test_without_overlap_that_barrier_is_not_passed(tmp_path):
    off = ["rollout.max_processes=0", "rollout.env_timeout_seconds=0.3"]
    assert meet(hooks.Meeting, tmp_path, *off, episodes=2).episodes[0].end_reason == "env_timeout"


def test_the_fork_server_imports_every_adapter_so_that_no_process_has_to():
    modules = {module.name for module in pkgutil.iter_modules(adapters.__path__)}
    assert set(adapters.__all__) == modules


def test_a_quick_environment_stays_in_this_process():
    assert processes(play(hooks.Meeting)) == {os.getpid()}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says who waits for a core")
def test_an_environment_that_only_lacks_a_core_stays_in_this_process():
    async def beside_busy_processes(source):
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [min(cores)])
        rivals = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(10)]
        try:
            return await source.group(0)
        finally:
            os.sched_setaffinity(0, cores)
            for rival in rivals:
                rival.kill()
                rival.wait()

    group = play(hooks.Computing, episodes=3, then=beside_busy_processes)
    assert processes(group) == {os.getpid()}


@pytest.mark.parametrize("env", [hooks.Signalling, hooks.Seeding])
def test_waiting_code_keeps_its_signals_and_its_own_global_random(tmp_path, env):
    group = meet(env, tmp_path, episodes=3)
    assert [episode.error for episode in group.episodes] == [None] * 3


@pytest.mark.slow
def test_a_hung_call_fails_alone_and_the_others_end_while_it_hangs(tmp_path):
    async def groups(source):
        ended = []

        async def one(index):
            ended.extend((await source.group(index)).episodes)

        await together(map(one, range(4)))
        return ended

    settings = ["algo=ppo", f"env.folder={tmp_path}", "rollout.env_timeout_seconds=6"]
    ended = play(hooks.Hanging, *settings, episodes=1, then=groups)
    assert [episode.end_reason for episode in ended] == ["terminated"] * 3 + ["env_timeout"]


def test_slow_judges_overlap(tmp_path):
    rows = [{"prompt": str(n), "folder": str(tmp_path)} for n in range(20)]
    groups = play_rows(
        "a",
        dataset=rows,
        rewards=hooks.slow_judge,
        then=lambda source: together(map(source.group, range(4))),
    )
    assert [len(group.completed) for group in groups] == [3] * 4


def test_a_moved_hook_keeps_its_modules_variables_and_a_quick_one_stays(monkeypatch, capsys):
    monkeypatch.setattr(hooks, "TARGET", 7)
    monkeypatch.setattr(hooks, "SEEN", [])
    monkeypatch.setattr(host, "_HELD_UP_SECONDS", 60)
    rewards = [hooks.configured_judge, hooks.quick_judge]
    groups = play_rows(
        "a", rewards=rewards, then=lambda source: together(map(source.group, range(4)))
    )
    assert [episode.score for group in groups for episode in group.episodes] == [8] * 12
    assert [os.getpid()] * 4 == hooks.SEEN and "configured_judge wait" in capsys.readouterr().out


@pytest.mark.slow
def test_the_barrier_is_passed_from_another_thread_too(tmp_path):
    groups = []
    thread = threading.Thread(
        target=lambda: groups.append(meet(hooks.Meeting, tmp_path, episodes=4))
    )
    thread.start()
    thread.join()
    assert len(groups[0].completed) == 4


def test_the_pool_is_bounded(tmp_path):
    group = play(hooks.Meeting, f"env.folder={tmp_path}", "env.count=3", "rollout.max_processes=2")
    assert len(group.completed) == 16 and len(processes(group) - {os.getpid()}) == 2


def test_an_episode_that_cannot_be_copied_ends_where_it_began(tmp_path):
    group = meet(hooks.Locked, tmp_path, episodes=3)
    assert [episode.score for episode in group.completed] == [6] * 3


@pytest.mark.parametrize("reusable", [False, True])
def test_a_costly_environment_can_be_reused_and_the_run_says_when_that_would_help(caplog, reusable):
    async def in_turn(source):
        before = hooks.Costly.built
        scores = [e.score for n in range(6) for e in (await source.group(n)).episodes]
        return scores, hooks.Costly.built - before

    settings = [f"env.reusable={reusable}", "rollout.max_processes=0"]
    scores, built = play(hooks.Costly, *settings, episodes=2, then=in_turn)
    assert scores == [6] * 12 and built == (1 if reusable else 12)
    assert ("reusable = True" in caplog.text) != reusable
