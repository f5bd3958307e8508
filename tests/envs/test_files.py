import pytest

from agent_trainer.commands import run
from agent_trainer.errors import UserError
from envs.tables import read_rows
from tests.helpers import small_config


@pytest.mark.parametrize("key", ["env.prompt", "model.chat_template"])
def test_a_template_is_read_as_editors_save_it_and_has_a_limit(tmp_path, capsys, key):
    text = "Café\nplay" + "{% for m in messages %}{{ m.content }}{% endfor %}" * ("chat" in key)
    files = {"plain": text.encode(), "wide": text.replace("\n", "\r\n").encode("utf-16")}
    printed = []
    for name, data in (files | {"huge": b"x" * (2**20 + 1)}).items():
        (tmp_path / name).write_bytes(data)
    for name in files:
        run(small_config("mode=check", f"run.dir={tmp_path / 'run'}", f"{key}={tmp_path / name}"))
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] and "Café\nplay" in printed[0]
    with pytest.raises(UserError, match="over the limit of 1 MiB"):
        run(small_config("mode=check", f"{key}={tmp_path / 'huge'}"))


def test_endless_nesting_is_refused_with_its_line(tmp_path):
    (tmp_path / "p.jsonl").write_text('{"a": 1}\n' + '{"a":' * 100_000)
    with pytest.raises(ValueError, match="line 2, is nested too deeply"):
        list(read_rows(str(tmp_path / "p.jsonl"), None, "train", bool))


def test_an_endless_number_is_refused_with_its_line(tmp_path):
    (tmp_path / "p.jsonl").write_text('{"a": 1}\n{"a": ' + "1" * 5000 + "}")
    with pytest.raises(ValueError, match="line 2, has a number of thousands of digits"):
        list(read_rows(str(tmp_path / "p.jsonl"), None, "train", bool))


def rows(path, text):
    path.write_text(text)
    return [row for _, row in read_rows(str(path), None, "train", lambda names: "b" in names)]


def test_a_long_cell_and_a_thousand_are_read_and_what_is_unclear_is_named(tmp_path):
    long = "x" * 200_000
    assert rows(tmp_path / "p.tsv", f"a\tb\n{long}\t1,000") == [{"a": long, "b": "1,000"}]
    with pytest.raises(ValueError, match="line 2, may have a decimal comma"):
        rows(tmp_path / "p.tsv", "a\tb\nhalf\t0,5")
    with pytest.raises(ValueError, match="write a list of rows"):
        rows(tmp_path / "p.json", '{\n "data": [{"a": 1}]\n}')
