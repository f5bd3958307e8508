"""The report, in a real browser."""

import json
import os
import shutil

import pytest

from agent_trainer.commands import run
from analysis.cli import main
from tests.dumps import PERFECT, game, map_reply, ragen_row, write
from tests.helpers import jsonl, toy_config, train

pytestmark = pytest.mark.xdist_group("browser")

HOSTILE = (
    '</script><script>window.ran = 1</script><img src=x onerror="window.ran = 1"><!-- $a$ &lt;'
)


@pytest.fixture(scope="module")
def browser(runs):
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium, on PATH or named by CHROMIUM")
    from playwright.sync_api import sync_playwright

    offline = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=[*offline, "--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def show(browser):
    """Opens a folder's report. Any console message or request for another file is a failure."""
    page, faults = browser.new_context(offline=True).new_page(), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda r: r.url.endswith("report.html") or faults.append(r.url))

    def open_report(folder, *flags):
        if not (folder / "report.html").exists():
            assert main(["report", str(folder), *flags]) == 0
        page.goto((folder / "report.html").as_uri())
        return page

    yield open_report
    page.context.close()
    assert not faults


@pytest.fixture(scope="module")
def runs(tmp_path_factory, warm_model):
    """Before the browser starts, since Playwright keeps an event loop running."""
    folder, settings = tmp_path_factory.mktemp("runs"), ["run.eval_every=2", "log.report=true"]
    settings += ["algo.kl_coef=0.1", "rollout.history_turns=null"]
    train(folder / "sokoban", f"model.path={warm_model}", *settings)
    run(toy_config("Lottery", *settings, "rollout.max_reply_tokens=4", f"run.dir={folder / 'toy'}"))
    return folder


def listed(page):
    return [
        text.split("\n")[0].split(" · ")[1]
        for text in page.locator("#list button").all_inner_texts()
    ]


def test_training_writes_a_report_with_curves_boards_and_exact_prompts(runs, show):
    page = show(runs / "sokoban")
    titles = " ".join(page.locator("figcaption").all_inner_texts())
    for title in (
        "Success (",
        "KL",
        "Entropy",
        "Reply length",
        "MAP quality",
        "Retention",
        "against",
    ):
        assert title in titles
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert "Chance" in page.inner_text(".headline") and not page.locator("#sampling").count()
    rows = jsonl(runs / "sokoban" / "traj" / "2.jsonl")
    name = next(row["episode_id"] for row in rows if row["turn"] == 2)
    page.select_option("#step", "training 2")
    page.locator("#list button").nth(listed(page).index(name)).click()
    prompt = ""
    for row in (row for row in rows if row["episode_id"] == name):
        prompt += row["input"]
        assert (page.text_content("#prompt"), page.text_content("#reply")) == (
            prompt,
            row["output"],
        )
        assert page.locator(".board").first.text_content() == "".join(row["info"]["board"])
        prompt += row["output"]
        page.keyboard.press("ArrowRight")


def test_a_task_without_boards_has_the_rest(runs, show):
    page = show(runs / "toy")
    assert not page.locator(".board, #maps").count() and "· reply" in page.inner_text("#facts")


def test_text_from_a_run_stays_text(tmp_path, show):
    fields = dict.fromkeys(("output", "input", "task", "action", "end_reason"), HOSTILE)
    write(tmp_path / "traj", game(episode=HOSTILE, reward_breakdown={HOSTILE: 1}, **fields))
    settings = {"format_version": 1, "tasks": {"$\\x$<b>": {"env": HOSTILE}}}
    (tmp_path / "config.yaml").write_text(json.dumps(settings))
    page = show(tmp_path)
    assert page.text_content("#reply") == page.text_content("#prompt") == HOSTILE
    assert all(HOSTILE in page.text_content(part) for part in ("#list", "#facts", "#settings"))
    assert page.evaluate("window.ran") is None and page.locator("script").count() == 2


def test_filters_sorting_keys_and_wrong_cells(tmp_path, show):
    wrong = map_reply("######/#__??#/#_X?_#/#P_??#/#__??#/######")
    first = game(episode="a", score=2, kl=0.1, success=True, kept=True, task="x")
    first[-1]["output"] = wrong
    write(
        tmp_path, first + game(episode="b", score=-1, kl=0.5, success=False, kept=False, task="y")
    )
    write(tmp_path, game(episode="c", score=0, success=False, kept=True, task="x"), 2)
    page = show(tmp_path)
    for choice, order in (("highest score", "acb"), ("lowest score", "bca"), ("highest KL", "bac")):
        page.select_option("#sort", choice)
        assert listed(page) == list(order)
    for menu, choice, left in (
        ("step", "training 2", "c"),
        ("task", "x", "ac"),
        ("outcome", "unsolved", "bc"),
        ("kept", "dropped", "b"),
    ):
        page.select_option(f"#{menu}", choice)
        assert listed(page) == list(left)
        page.select_option(f"#{menu}", "all")
    page.locator("#list button").first.click()
    for key in ("Down", "Right", "Right", "Right"):
        page.keyboard.press(f"Arrow{key}")
    assert "Episode a" in page.inner_text("#name") and page.inner_text("#turn") == "Turn 3 of 3"
    marked = "cells => cells.map(cell => [cell.parentNode.rowIndex, cell.cellIndex])"
    assert page.locator(".wrong").evaluate_all(marked) == [[1, 2], [2, 4]]
    assert page.locator(".board").nth(1).text_content().replace(" ", "") == "#_X#P_#__"
    page.keyboard.press("ArrowLeft")
    assert page.inner_text("#turn") == "Turn 2 of 3" and not page.locator(".wrong").count()


def test_a_large_run_is_sampled_says_so_and_keeps_its_spike(tmp_path, show):
    for step in range(1, 8):
        rows = [game([], n, input="x" * 30_000, kl=float(n == 13))[0] for n in range(20)]
        write(tmp_path / "traj", rows, step)
    metrics = [{"step": step, "train/kl_max": float(step == 3)} for step in range(8)]
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in metrics))
    page = show(tmp_path, "--max_steps", "2", "--max_mb", "1")
    assert "3 of the run's 7" in page.inner_text("#sampling")
    assert "30 of 60 episodes" in page.inner_text("#sampling")
    page.select_option("#step", "training 3")
    assert "13" in listed(page)


def test_a_ragen_dump_opens_and_says_what_it_lacks(tmp_path, show):
    write(tmp_path, [ragen_row(PERFECT, episode_id=0)])
    write(tmp_path, [ragen_row(PERFECT, episode_id=0)], 2)
    page = show(tmp_path)
    assert "Score" in page.inner_text("#learning")
    assert "need a true board" in page.inner_text("#maps")
    assert page.text_content("#reply") == PERFECT and page.locator(".board").count() == 1
