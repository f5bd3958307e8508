"""`env.prompt`, which makes a dataset's prompts from its columns."""

import pytest

from agent_trainer.errors import UserError
from tests.helpers import ROWS
from tests.scripted import play_rows
from tests.users_hooks import constant

QUESTIONS = [{"Question": f"Why {n}?", "n": n} for n in range(60)]


def test_a_spreadsheets_own_columns_make_the_prompt_and_rewards_get_it(tmp_path):
    seen = []

    def reward(prompts, who_owes):
        seen.append((prompts[0], who_owes[0]))
        return [0.0] * len(prompts)

    file = tmp_path / "IOU list.csv"
    file.write_bytes("\ufeffMy list\r\nLedger Note;Who Owes\r\nAl {paid} Bo.;Bo\r\n\r\n".encode())
    template = 'env.prompt={Ledger Note} Who owes, as {{"name": ...}}?'
    group = play_rows(["Bo"] * 3, template, dataset=file, rewards=reward)
    wanted = 'Al {paid} Bo. Who owes, as {"name": ...}?'
    assert seen == [(wanted, "Bo")] and wanted in group.episodes[0].turns[0].prompt


def held_out(*overrides, rows):
    async def read(source):
        problems = source.task.problems
        return [problems.evaluation(n).id for n in range(problems._evaluated(256))]

    return play_rows([], *overrides, dataset=rows, rewards=constant, then=read)


def test_rewording_it_holds_out_the_same_problems():
    first = held_out("env.prompt={question}", rows=QUESTIONS)
    assert first and first == held_out("env.prompt=Be brief. {question}", rows=QUESTIONS)
    both = held_out("env.prompt={n}: {question}", rows=QUESTIONS)
    assert both and both == held_out("env.prompt={question} ({n})", rows=QUESTIONS)
    assert held_out(rows=ROWS) == held_out("env.prompt={prompt} Be brief.", rows=ROWS)


def test_rows_that_share_an_instruction_are_split_by_all_the_cells_that_it_uses():
    rows = [{"prompt": f"Task {n % 2}.", "input": n} for n in range(200)]
    assert 8 < len(held_out("env.prompt={prompt} {input}", rows=rows)) < 40


def test_a_row_of_units_or_of_totals_gets_a_warning(caplog):
    held_out("env.prompt={question} {n}", rows=QUESTIONS)
    assert not caplog.text
    rows = [{"Question": "", "n": "kg"}, *QUESTIONS, {"Question": "Total", "n": 1770}]
    held_out("env.prompt={question} {n}", rows=rows)
    assert "the first is row 1" in caplog.text and "says 'Total'" in caplog.text


def test_a_dollar_before_a_column_is_written_as_the_message_says():
    with pytest.raises(UserError, match=r"write \\\$\{"):
        play_rows([], "env.prompt=It is ${n}.", dataset=QUESTIONS[:1], rewards=constant)
    group = play_rows(
        ["a"] * 3, r"env.prompt=It is \${n}.", dataset=QUESTIONS[:1], rewards=constant
    )
    assert "It is $0." in group.episodes[0].turns[0].prompt


@pytest.mark.parametrize(
    ("template", "rows", "message"),
    [
        ("{questoin}", QUESTIONS, "row 1 has no column questoin.*are Question, n"),
        (r"{question} Use \boxed{}.", QUESTIONS, "only a column's name.*twice"),
        ('{question} as {"a": 1}', QUESTIONS, "only a column's name.*twice"),
        ("{question} }", QUESTIONS, "unmatched brace"),
        ("question", QUESTIONS, "names no column"),
        ("{question}", [{"question": "a"}, {"question": None}], "row 2 has the question None"),
        ("Say {question}", [{"question": " "}], "row 1 has no prompt"),
    ],
)
def test_a_text_that_cannot_be_filled_says_why(template, rows, message):
    with pytest.raises(UserError, match=message):
        play_rows([], f"env.prompt={template}", dataset=rows, rewards=constant)


@pytest.mark.parametrize(
    ("overrides", "fix"), [([], "env.prompt="), (["env.prompt={note}"], "env.prompt names note")]
)
def test_a_file_without_the_columns_shows_its_header(tmp_path, overrides, fix):
    (file := tmp_path / "a.csv").write_text("Ledger Note,Who Owes\na,b\n")
    with pytest.raises(UserError, match=f"'Ledger Note,Who Owes'.*{fix}"):
        play_rows([], *overrides, dataset=file, rewards=constant)
