"""The report in a real browser: as a file, and as `serve` gives it."""

import json
import shutil
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager

import pytest

import agent_trainer as at
from agent_trainer.commands import run
from analysis.cli import main
from analysis.report.server import serving
from tests.dumps import PERFECT, game, map_reply, ragen_row, write
from tests.helpers import jsonl, toy_config, train
from tests.pages import HOSTILE, Report, chromium

pytestmark = pytest.mark.slow

LOST = {"success": False, "end_reason": "max_turns"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, warm_model):
    """Before the browser starts, since Playwright keeps an event loop running."""
    folder, settings = tmp_path_factory.mktemp("runs"), ["run.eval_every=2", "log.report=true"]
    settings += ["algo.kl_coef=0.1", "rollout.history_turns=null"]
    sokoban = train(folder / "sokoban", f"model.path={warm_model}", *settings)
    run(toy_config("Lottery", *settings, "rollout.max_reply_tokens=4", f"run.dir={folder / 'toy'}"))
    train(folder / "teacher", "mode=eval", "eval.agent=teacher")
    train(folder / "checkpoint", "mode=eval", f"model.path={sokoban}")
    replayed = shutil.copytree(
        sokoban, folder / "replayed", ignore=shutil.ignore_patterns("*.html")
    )
    name = next(
        row["episode_id"] for row in jsonl(sokoban / "traj" / "1.jsonl") if row["turn"] == 2
    )
    at.replay(replayed, name, "cluster=inline", "replay.turn=0", "replay.action=Up")
    return folder


@pytest.fixture(scope="module")
def browser(runs):
    with chromium() as opened:
        yield opened


@contextmanager
def served(folder, follows=True):
    with serving(folder, 0) as server:
        follower = threading.Thread(target=server.follow)
        if follows:
            server.index.update(server.stop)
            follower.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.stop.set()
            if follows:
                follower.join()


@pytest.fixture
def opener(browser):
    """Any console message, or request for anything but the report, is a failure."""
    page, faults, allowed = browser.new_context().new_page(), [], []
    page.set_default_timeout(10_000)
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda r: r.url.startswith(tuple(allowed)) or faults.append(r.url))

    def open_report(how, folder, *flags, at="", **more):
        if how == "file" and not (folder / "report.html").exists():
            assert main(["report", str(folder), *flags]) == 0
        url = (folder / "report.html").as_uri()
        allowed.append(url if how == "file" else servers.enter_context(served(folder, **more)))
        (report := Report(page)).goto(allowed[-1] + at)
        return report

    with ExitStack() as servers:
        yield open_report
        page.context.close()
    assert not faults


@pytest.fixture(params=["file", "server"])
def show(request, opener):
    return lambda *arguments, **more: opener(request.param, *arguments, **more)


def write_metrics(folder, rows):
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def chart(title):
    return f"figure:has(figcaption:text-matches('^{title}'))"


def test_a_run_has_curves_boards_and_exact_prompts(runs, show):
    page = show(runs / "sokoban")
    titles = " ".join(page.locator("figcaption").all_inner_texts())
    wanted = ("Success (", "KL", "Entropy", "Reply length", "MAP quality", "Retention", "against")
    assert all(title in titles for title in (*wanted, "Causes of failure"))
    assert "NaN" not in page.inner_html("#overview")
    assert "Chance" in page.inner_text(".headline") and not page.locator("#sampling").count()
    rows = jsonl(runs / "sokoban" / "traj" / "2.jsonl")
    name = next(row["episode_id"] for row in rows if row["turn"] == 2)
    page.select_option("#step", "training 2")
    page.choose(name)
    page.click(".turns button >> nth=0")
    prompt = ""
    for row in (row for row in rows if row["episode_id"] == name):
        prompt += row["input"]
        assert page.place() == (name, row["turn"])  # As the file counts them.
        assert page.text_content(".prompt") == prompt
        assert page.text_content(".reply") == row["output"]
        assert page.locator(".board").first.text_content() == "".join(row["info"]["board"])
        prompt += row["output"]
        page.key("ArrowRight")


def test_a_task_without_boards_has_the_rest(runs, show):
    page = show(runs / "toy")
    assert not page.locator(".board, #maps").count() and "· reply" in page.inner_text(".facts")


def test_text_from_a_run_stays_text(tmp_path, show):
    names = (
        "output",
        "input",
        "task",
        "action",
        "end_reason",
        "failure_cause",
        "role",
        "problem_id",
    )
    fields = dict.fromkeys(names, HOSTILE) | {"success": False}
    for step in (1, 2):
        write(
            tmp_path / "traj", game(episode=HOSTILE, reward_breakdown={HOSTILE: 1}, **fields), step
        )
    settings = {"format_version": 1, "tasks": {"$\\x$<b>": {"env": HOSTILE}}}
    (tmp_path / "config.yaml").write_text(json.dumps(settings))
    page = show(tmp_path)
    page.reload()  # The address now holds that text too.
    assert page.text_content(".reply") == page.text_content(".prompt") == HOSTILE
    parts = ("#list", ".facts", "#settings", "#failures", "#cause", ".findings")
    assert all(HOSTILE in page.text_content(part) for part in parts)
    for search, found in ((HOSTILE, 2), ("' OR 1=1 --", 0), ("%", 0)):
        page.search(search)
        assert len(page.listed()) == found
    assert page.evaluate("window.ran") is None and page.locator("script").count() == 2


@pytest.fixture
def three(tmp_path):
    first = game(episode="a", score=2, kl=0.1, success=True, kept=True, task="x")
    stuck = game(["Up", "Up", "Up"], "b", score=-1, kl=0.5, kept=False, task="y", **LOST)
    write(tmp_path, first + stuck)
    last = game(["Down", "Right", "Right"], "c", score=0, kept=True, task="x", **LOST)
    last[1]["output"] += " A Needle."
    write(tmp_path, last, 2)
    return tmp_path


def test_filters_sorting_and_search(three, show):
    page = show(three)
    for choice, order in (("highest score", "acb"), ("lowest score", "bca"), ("highest KL", "bac")):
        page.select_option("#sort", choice)
        assert page.listed() == list(order)
    for menu, choice, left in (
        ("step", "training 2", "c"),
        ("task", "x", "ac"),
        ("outcome", "unsolved", "bc"),
        ("cause", "repeated action", "b"),
        ("filtered", "dropped", "b"),
    ):
        page.select_option(f"#{menu}", choice)
        assert page.listed() == list(left)
        page.select_option(f"#{menu}", "all")
    page.search("needle")
    assert page.listed() == ["c"]


def test_a_cause_is_a_chart_and_its_episodes_open_where_they_were_lost(three, show):
    page = show(three)
    page.click("#failures .point:has(title:text('deadlock, right map, step 2: 100'))")
    assert page.listed() == ["c"] and page.place() == ("c", 2)
    assert "deadlock, right map, at turn 2" in page.inner_text(".findings")


def test_the_peak_of_the_kl_curve_opens_on_the_turn_with_the_most(tmp_path, show):
    for step in range(1, 8):
        rows = [row for n in range(20) for row in game(episode=n, input="x" * 10_000, kl=0.1)]
        rows[13 * 3 + 1]["kl"] = 9.0
        write(tmp_path / "traj", rows, step)
    peaks = ({"train/kl": float(n == 3), "train/kl_max": float(n == 5)} for n in range(8))
    write_metrics(tmp_path, ({"step": step, **row} for step, row in enumerate(peaks)))
    page = show(tmp_path, "--max_steps", "2", "--max_mb", "1")
    page.click(f"{chart('KL')} .point[data-place='training 3']")
    page.select_option("#sort", "highest KL")
    assert page.input_value("#step") == "training 3" and page.place() == ("13", 1)


def test_a_large_file_is_a_sample_and_says_which_steps_it_lacks(tmp_path, opener):
    for step in range(1, 8):
        write(tmp_path / "traj", [game([], n, input="x" * 30_000)[0] for n in range(20)], step)
    write_metrics(
        tmp_path,
        ({"step": step, "train/kl_max": step == 3, "train/score": step} for step in range(8)),
    )
    page = opener("file", tmp_path, "--max_steps", "2", "--max_mb", "1")
    assert "3 of the run's 7" in page.inner_text("#sampling")
    assert "30 of 60 episodes" in page.inner_text("#sampling")
    page.click(f"{chart('Score')} .point[data-place='training 4']")
    assert "no episodes of training step 4" in page.inner_text("#absent")
    page.click("#absent button")
    assert page.input_value("#step") == "training 3" and len(page.listed()) == 10


def test_a_held_out_problem_stands_beside_itself_before_training(tmp_path, show):
    for step, length in ((0, 20_000), (9, 2_000)):
        episodes = (
            game(
                [], f"eval{step}-{n}", problem_id=f"p{n % 38}", input="x" * length, success=step > 0
            )
            for n in range(120)
        )
        write(tmp_path / "eval", [row for rows in episodes for row in rows], step)
    page = show(tmp_path, "--max_mb", "1")
    sampled = {}
    for step in (0, 9):
        page.select_option("#step", f"evaluation {step}")
        sampled[step] = [int(name.split("-")[1]) for name in page.listed()]
    assert sampled[0] == sampled[9] and {n % 38 for n in sampled[9]} == set(range(38))
    page.choose(f"eval9-{(number := sampled[9][-1])}")
    page.select_option("#beside", "step 0: unsolved")
    assert f"eval0-{number}," in page.inner_text("#other .name")
    left, right = (page.locator(pane).bounding_box() for pane in ("#episode", "#other"))
    assert left["y"] == right["y"] and left["x"] < right["x"]
    page.select_option("#step", "all")
    page.search("p37")
    assert {"eval0-37", "eval9-37"} <= set(page.listed())


def test_the_address_keeps_the_place_through_reload_and_back(three, show):
    page = show(three)
    page.select_option("#task", "x")
    page.choose("a")
    page.key("ArrowRight")
    address = page.page.url
    assert all(part in address for part in (f"run={three.name}", "step=1", "episode=a", "turn=1"))
    page.reload()
    assert page.place() == ("a", 1) and page.listed() == ["c", "a"]
    page.select_option("#task", "y")
    assert page.place()[0] == "b"
    page.go_back()
    page.wait_for_selector("#episode .name:text('Episode a')")
    assert page.place() == ("a", 1) and page.input_value("#task") == "x"
    assert page.listed() == ["c", "a"]
    page.goto("about:blank")
    page.goto(address.replace("episode=a", "episode=z"))
    assert "no episode z" in page.inner_text("#absent")
    page.goto("about:blank")
    page.goto(address.replace(f"run={three.name}", "run=another"))
    assert "was for the run another" in page.inner_text("#absent")


@pytest.mark.parametrize(
    ("name", "who"), [("teacher", "the teacher agent"), ("checkpoint", "step_2")]
)
def test_the_headline_of_an_evaluation_says_who_played_and_how_often(runs, show, name, who):
    headline = show(runs / name).inner_text(".headline")
    assert who in headline and "in 8 episodes on" in headline and "at step 0" not in headline


def test_long_replies_code_and_small_numbers_can_be_read(tmp_path, show):
    reply, code = "".join(f"line {n}\n" for n in range(50)), "def f():\n    return 1"
    write(tmp_path, game(output=reply, action=code, reward=-0.002, info={}))
    page = show(tmp_path)
    assert page.eval_on_selector(".reply", "box => box.scrollHeight <= box.clientHeight + 1")
    assert page.locator(".reply").bounding_box()["height"] > 600
    assert code in page.inner_text(".facts") and "-0.002" in page.inner_text(".facts")


def test_reasoning_tool_calls_and_players_stand_out(tmp_path, show):
    call = '<tool_call>{"name": "look"}</tool_call>'
    rows = game(output=f"<think>Hm.</think>So:{call}", info={}, opponents={"O": "random"})
    write(tmp_path, [row | {"role": "XO"[row["turn"] % 2]} for row in rows])
    page = show(tmp_path)
    page.key("ArrowRight")
    assert (
        page.text_content(".reasoning") == "<think>Hm.</think>"
        and page.text_content(".call") == call
    )
    assert all(text in page.inner_text("#episode") for text in ("Reply of O", "random as O"))
    assert [text.split()[1] for text in page.locator(".turns button").all_inner_texts()] == list(
        "XOX"
    )


@pytest.mark.parametrize("width", [1300, 500])
def test_the_keys_do_what_the_hint_says(three, show, width):
    page = show(three)
    page.set_viewport_size({"width": width, "height": 600})
    page.choose("a")
    page.key("ArrowRight", "ArrowDown")
    assert page.place() == ("b", 0)
    page.focus("#task")
    page.key("ArrowRight")
    assert page.place() == ("b", 1) and page.input_value("#task") == ""
    page.click(".reply")
    page.key("ArrowUp", "ArrowLeft")
    assert page.place() == ("b", 0)
    page.focus("#search")
    page.key("ArrowRight", "Tab")
    assert page.place() == ("b", 0) and page.evaluate("document.activeElement.id") == "list"
    page.key("Tab")
    assert page.evaluate("document.activeElement.id") == "forward"
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_marks_have_a_legend_and_tell_a_right_guess_from_a_mistake(tmp_path, show):
    rows = game()
    rows[-1]["output"] = map_reply("######/#__??#/#_X?_#/#P_?X#/#__??#/######")
    write(tmp_path, rows)
    page = show(tmp_path)
    assert page.place() == ("a", 0) and not page.locator(".board .wrong").count()
    assert "First wrong or missing map: turn 2" in page.inner_text(".findings")
    page.click(".findings button")
    marked = "cells => cells.map(cell => [cell.parentNode.rowIndex, cell.cellIndex])"
    assert page.locator(".board .wrong").evaluate_all(marked) == [[1, 2], [3, 4]]
    assert page.locator(".board .guessed").evaluate_all(marked) == [[2, 4]]
    assert page.locator(".board").nth(1).text_content().replace(" ", "") == "#_X#P_#__"
    assert all(word in page.inner_text("#episode .legend") for word in ("box", "differs", "guess"))


def test_the_final_board_follows_the_last_move(tmp_path, show):
    write(tmp_path, game(["Down", "Right"])[:2])
    page = show(tmp_path)
    assert "Final board" not in page.inner_text(".boards")
    page.key("ArrowRight")
    assert page.locator(".board").last.text_content() == "#######_O__##_PX_##____##____#######"


def test_a_replay_is_a_strip_of_success_by_turn(runs, show):
    [stored] = (json.loads(file.read_text()) for file in runs.glob("replayed/replays/*.json"))
    page = show(runs / "replayed", at=f"#kind=training&step=1&episode={stored['episode']}")
    cells = [text.split()[1] for text in page.locator(".replay button").all_inner_texts()]
    wanted = [100 * chance["success"] for chance in stored["before"]]
    assert [int(cell[:-1]) for cell in cells] == pytest.approx(wanted, abs=0.5)
    assert "With the action Up at turn 0" in page.inner_text(".replay")
    page.click(".replay button >> nth=1")
    assert page.place() == (stored["episode"], 1)


def test_a_replay_of_an_episode_that_was_since_played_again_is_not_shown(runs, tmp_path, show):
    shutil.copytree(runs / "replayed" / "replays", tmp_path / "replays")
    [stored] = (json.loads(file.read_text()) for file in tmp_path.glob("replays/*.json"))
    write(tmp_path / "traj", game(episode=stored["episode"]))
    page = show(tmp_path)
    assert page.place()[0] == stored["episode"] and not page.locator(".replay").count()


def test_a_ragen_dump_opens_and_says_what_it_lacks(tmp_path, show):
    write(tmp_path, [ragen_row(PERFECT, episode_id=0)])
    scattered = [ragen_row(PERFECT, episode_id=0), ragen_row(PERFECT, episode_id=1)]
    write(tmp_path, [*scattered, ragen_row(PERFECT, PERFECT, episode_id=0)], 2)
    page = show(tmp_path)
    assert "Score" in page.inner_text("#learning")
    assert "need a true board" in page.inner_text("#maps")
    assert page.text_content(".reply") == PERFECT and page.locator(".board").count() == 1
    assert page.listed() == ["0", "1", "0"] and page.locator(".turns button").count() == 2


def test_a_long_list_grows_on_request(tmp_path, show):
    write(tmp_path, [game([], n)[0] for n in range(250)])
    page = show(tmp_path)
    assert len(page.listed()) == 200 and "250 episodes" in page.inner_text("#count")
    page.click("#more")
    assert page.listed() == list(map(str, range(250))) and page.is_hidden("#more")


def test_the_server_follows_a_run_and_the_reader_keeps_their_place(three, opener):
    page = opener("server", three)
    page.choose("a")
    page.key("ArrowRight")
    write(three, game(episode="new"), 3)
    (three / "2.jsonl").unlink()
    (three / "4.jsonl").write_text("torn")
    page.wait_for_selector("#sampling:text('4.jsonl, line 1 is cut short')")
    page.wait_for_function(
        "() => !list.textContent.includes('· c') && list.textContent.includes('new')"
    )
    assert page.listed() == ["new", "a", "b"] and page.place() == ("a", 1)


def test_the_server_waits_for_a_run_that_has_no_episode_yet(tmp_path, opener):
    (tmp_path / "config.yaml").write_text("format_version: 1\nmode: train\n")
    page = opener("server", tmp_path)
    assert page.listed() == []
    write(tmp_path / "traj", game(episode="first"))
    page.wait_for_selector("#episode .name:text('first')")


def test_the_server_opens_an_episode_before_it_has_read_the_run(three, opener):
    page = opener("server", three, at="#kind=training&step=2&episode=c", follows=False)
    assert page.place() == ("c", 2) and "2 of 2 files are still" in page.inner_text("#sampling")


def test_the_server_refuses_other_names_paths_and_bad_numbers(three, capsys):
    def status(path, **headers):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return direct.open(urllib.request.Request(url + path, headers=headers)).status
        except urllib.error.HTTPError as refusal:
            return refusal.status

    with served(three) as url:
        assert [status(""), status("api/overview", Host="evil.example")] == [200, 403]
        assert [status(path) for path in ("1.jsonl", "../1.jsonl")] == [404, 404]
        assert {
            status(f"api/{q}") for q in ("episode", "episodes?offset=x", "episodes?step=1")
        } == {400}
        assert main(["serve", str(three), "--port", url.split(":")[2][:-1]]) == 1
    assert "choose another --port" in capsys.readouterr().err
