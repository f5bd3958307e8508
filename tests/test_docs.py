"""The manual says what the product does."""

import argparse
import functools
import importlib
import json
import re
import shlex
import subprocess
import sys

import pytest

from agent_trainer import Run, cli
from agent_trainer.config.compose import load_config
from agent_trainer.config.overrides import declared_keys, env_keys
from agent_trainer.config.recipe import installed_recipes
from agent_trainer.reference.metrics import find_metric
from analysis import cli as analysis_cli
from docs.tools import write_reference
from tests.helpers import ROOT, jsonl, train

reference_pages = functools.cache(write_reference.pages)

PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [
        *sorted(ROOT.glob("*.md")),
        *sorted(ROOT.glob("docs/**/*.md")),
        *ROOT.glob("examples/*.py"),
    ]
}
TEXT = "\n".join(PAGES.values())


# The tutorials' commands need their files, and test_tutorials.py runs them.
COMMANDS = "\n".join(
    block
    for path, text in PAGES.items()
    if path.parent.name != "tutorials"
    for block in (re.findall(r"```sh\n(.*?)```", text, re.S) if path.suffix == ".md" else [text])
)


def commands(start):
    found = re.findall(rf"^{start}(.*)$", COMMANDS, re.M)
    return [shlex.split(rest, comments=True) for rest in found]


@pytest.mark.parametrize(
    "arguments", commands(r"(?:python main\.py|agent-trainer(?= ))"), ids=" ".join
)
def test_every_documented_command_composes(arguments):
    if arguments and arguments[0] in cli._SUBCOMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module(cli._SUBCOMMANDS[arguments[0]].module).add_arguments(parser)
        assert parser.parse_args(arguments[1:])
    elif arguments != ["--help"]:
        assert cli.main([*arguments, "--cfg", "job"]) == 0


def test_every_documented_job_composes():
    scripts = "".join(path.read_text() for path in ROOT.glob("slurm/*"))
    jobs = re.findall(r"sbatch --.* (slurm/\S+) (.*)", COMMANDS + scripts)
    assert len(jobs) >= 7
    assert all((ROOT / script).is_file() and load_config(rest.split()) for script, rest in jobs)


def test_every_documented_analysis_command_parses():
    parsed = [
        analysis_cli._parser().parse_args(arguments)
        for arguments in commands("(?:python -m |agent-)analysis")
    ]
    assert {options.command for options in parsed} == {
        "map",
        "failures",
        "show",
        "report",
        "serve",
        "compare",
        "zeroshot",
        "watch",
        "merge",
    }


def test_every_key_that_is_named_exists():
    known = {*dict(declared_keys()), *env_keys(), *(f"run.{name}" for name in dir(Run)), "run.path"}
    sections = "|".join(key for key in known if "." not in key and key != "tasks")
    source = "\n".join(path.read_text(encoding="utf-8") for path in ROOT.glob("config/**/*.yaml"))
    named = set(re.findall(rf"(?<![\w/.])((?:{sections})\.[a-z_]+)\b", TEXT + source))
    assert len(named) > 30 and not {
        key
        for key in named - known
        if not key.endswith((".py", ".yaml", ".jsonl", ".md", ".sbatch"))
    }


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", PAGES[page], flags=re.S), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_its_heading():
    links = [
        ((page.parent / target).resolve() if target else page, anchor)
        for page, text in PAGES.items()
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)", text)
        if page.suffix == ".md"
    ]
    assert len(links) > 50 and not [
        (file, anchor)
        for file, anchor in links
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


def test_every_page_and_make_target_that_is_named_exists():
    folders = ("agent_trainer", "analysis", "envs", "config", "benchmarks")
    files = [p for f in folders for p in (ROOT / f).rglob("*") if p.suffix in (".py", ".yaml")]
    text = TEXT + "".join(file.read_text(encoding="utf-8") for file in files)
    assert all((ROOT / page).exists() for page in re.findall(r"docs/[\w/-]+\.md", text))
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
    assert set(re.findall(r"(?:^|`)make ([\w-]+)", text, re.M)) <= set(targets)


def test_every_metric_and_field_is_explained(tmp_path):
    train(
        tmp_path,
        "run.steps=1",
        "run.eval_every=1",
        "log.token_ids=true",
        "rollout.max_reply_tokens=2",
    )
    files = [tmp_path / "metrics.jsonl", *ROOT.glob("tests/fixtures/*/*/metrics.jsonl")]
    metrics = {name for file in files for row in jsonl(file) for name in row} - {"format_version"}
    assert len(metrics) > 100 and not [name for name in metrics if not find_metric(name)]
    fields = jsonl(tmp_path / "traj" / "1.jsonl")[0]
    assert not [name for name in fields if f"`{name}`" not in PAGES[ROOT / "docs" / "analysis.md"]]


def test_every_metric_that_is_named_exists():
    sections = "train|eval|groups|time|memory|sampler|tokens|mismatch|staleness|moe|gateway"
    named = set(re.findall(rf"`((?:{sections})/[\w/@]+\w)`", TEXT))
    assert len(named) > 50 and not [name for name in named if not find_metric(name)]


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/reference/*.md")), ids=lambda p: p.name)
def test_the_reference_is_what_the_code_gives(path):
    assert PAGES[path] == reference_pages()[path], "run make reference"


def test_the_site_builds_with_a_search_and_takes_nothing_from_another_host(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-d", tmp_path], cwd=ROOT, check=True)
    index = json.loads((tmp_path / "search" / "search_index.json").read_text())["docs"]
    assert any(one["location"] == "reference/keys/#rollout" for one in index)
    front = (tmp_path / "index.html").read_text()
    assert 'href="tutorials/dataset/"' in front and 'src="images/report.png"' in front
    assert "Guess my number" in (tmp_path / "source/examples/guess.py/index.html").read_text()
    assert not re.search(r'<(script|link|img)[^>]*"(https?:)?//', front)


def test_the_core_names_no_recipe():
    package = ROOT / "agent_trainer"
    core = [file for file in package.rglob("*.py") if package / "recipes" not in file.parents]
    names = "|".join(installed_recipes())
    assert names and not [file for file in core if re.search(names, file.read_text(), re.I)]
