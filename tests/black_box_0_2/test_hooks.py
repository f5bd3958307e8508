"""Each hook in its full form."""

import json
from collections import defaultdict

import pytest

import agent_trainer as at
from tests.black_box.support import assert_holds, episodes, jsonl, trainer
from tests.black_box_0_2 import mine
from tests.black_box_0_2.support import ROWS, TEST_ROWS, command, mock_api, small, write_jsonl

SEEN = defaultdict(list)


async def debate(problem, policy):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go."}]
    messages += [await policy.chat(messages, role="writer", max_tokens=2)]
    policy.annotate(action="drafted", failure_cause="rushed")
    await policy.chat([*messages, {"role": "user", "content": "Is it good?"}], role="critic")
    with pytest.raises(at.LimitReached) as limit:
        await policy.chat("Once more.")
    return at.Outcome(
        reward={"style": 0.5},
        success=False,
        turn_rewards=[1, 2],
        role_rewards={"writer": 10, "critic": 20},
        metrics={"turns_seen": len(policy.turns)},
        info={"limit": limit.value.reason, "answer": problem["answer"]},
    )


async def logging(completion_ids, answer, trainer_state, log_metric, log_extra, **columns):
    log_metric("steps", trainer_state.max_steps)
    log_extra("at_step", [trainer_state.global_step] * len(answer))
    return [4.0 if ids else None for ids in completion_ids]


@at.advantage(batch=True)
async def by_token(batch):
    now, then = await batch.logprobs("policy"), await batch.logprobs("reference")
    SEEN["batch"].append((batch.groups, now, then, await batch.values()))
    batch.log_metric("clip", batch.settings.clip_low)
    return [
        [[[one.score] * len(turn.reply_ids) for turn in one.turns] for one in group.episodes]
        for group in batch.groups
    ]


@at.loss(needs_reference=True, skips_zero_advantages=True)
def anchored(inputs):
    inputs.log_metric("advantage", inputs.advantages)
    inputs.log_metric("to_reference", (inputs.logprobs - inputs.reference_logprobs).abs())
    inputs.log_metric("to_old", (inputs.logprobs - inputs.old_logprobs).abs())
    inputs.log_metric("entropy", inputs.entropy)
    assert sum(inputs.lengths) == len(inputs.logprobs)
    return -inputs.advantages * inputs.logprobs


@pytest.fixture(scope="module")
def debated():
    return at.train(
        *small(
            "algo=ppo algo.clip_low=0.125 rollout.max_turns=2 run.eval_every=0 env.eval_share=0"
        ),
        dataset=ROWS,
        rollout=debate,
        rewards=[logging],
        advantage=by_token,
        loss=anchored,
    )


def test_an_outcome_gives_rewards_metrics_and_notes(debated):
    played = episodes(debated.turns())
    assert len(played) == 4
    for first, last in played:
        wanted = {"role": "writer", "action": "drafted", "failure_cause": "rushed"}
        assert_holds(first, wanted | {"score": 37.5, "success": False})
        answer = first["reset_options"]["problem"]["answer"]
        notes = {"limit": "max_turns", "answer": answer, "at_step": 0}
        assert_holds(last, {"role": "critic", "info": notes})
        assert last["input"].startswith(first["input"] + first["output"])
    wanted = {"reward/style": 0.5, "reward/logging": 4, "logged/turns_seen": 2, "logged/steps": 1}
    assert_holds(debated.metrics[-1], {f"train/{name}": value for name, value in wanted.items()})


def test_each_role_has_its_own_return_and_its_own_group(debated):
    advantages = {(row["role"], row["advantage"]) for row in debated.turns()}
    assert advantages == {("writer", 15.5), ("critic", 26.5)}


def test_a_batch_advantage_sees_the_turns_and_scores_their_tokens(debated):
    [(groups, now, then, values)] = SEEN["batch"]
    assert len(groups) == 4 and debated.metrics[-1]["advantage/clip"] == 0.125
    for g, group in enumerate(groups):
        for e, episode in enumerate(group.episodes):
            [turn] = episode.turns
            assert isinstance(turn, at.Turn) and set(turn.versions) == {0}
            assert turn.role == "critic" or len(turn.reply_ids) <= 2
            assert len(values[g][e][0]) == len(turn.reply_ids)
            for scored in (now, then):
                assert list(scored[g][e][0]) == pytest.approx(turn.logprobs, abs=1e-3)


def test_a_loss_gets_what_it_declared(debated):
    step = debated.metrics[-1]
    assert 15.5 < step["loss/advantage"] < 26.5 and step["loss/entropy"] > 0
    assert step["loss/to_reference"] < 1e-3 and step["loss/to_old"] < 1e-3


class Coach(at.Source):
    """Gets a hint from a frozen model, plays with it, and branches from one episode."""

    url = None

    async def prepare(self):
        settings = at.FrozenModelSettings.named(f"coach@{self.url}")
        self.coach = self.task.add_frozen_model("coach", settings)

    async def group(self, index):
        task, name = self.task, f"{self.task.prefix}{index}"
        problem = task.problems.training(index)
        opening = await task.opening(problem)
        hint = (await task.policy(0, model=self.coach).chat(opening.text))["content"]

        def edit(messages):
            return [{"role": "system", "content": hint}, *messages[1:]]

        def play(suffix, **how):
            seeds = {f"{name}-{suffix}": at.derive_seed(task.seed, index, suffix)}
            return task.play(problem, seeds, edit=edit, **how)

        [first] = await play("first")
        [again], [opened] = await at.together(
            [
                play("again", branch=at.Branch(first, turn=2, start="So")),
                play("opened", branch=at.Branch(first, turn=2, replies={1: "open"})),
            ]
        )
        group = at.Group(name, task.name, (first, again, opened), set_aside=index == 1)
        SEEN["coach"].append((task, problem, opening, group))
        self.bank[name] = {"id": name, "hint": hint}
        return group

    async def evaluate(self, name, problem, seed):
        [episode] = await self.task.play(problem, {name: seed}, evaluation=True, model=self.coach)
        return episode

    def baselines(self):
        return {"alone": super().evaluate}


@pytest.fixture(scope="module")
def coached():
    with mock_api(lambda body: "open") as (Coach.url, _):
        return at.train(*small("rollout.reply_format=raw run.seed=5"), env=mine.Door, source=Coach)


def test_a_source_is_given_its_task(coached):
    task, problem, opening, group = SEEN["coach"][0]
    first = group.episodes[0]
    assert (task.prefix, task.seed, task.config.run.seed, len(task.players)) == ("", 5, 5, 0)
    assert task.name == coached.turns()[0]["task"] and task.limits.episodes_per_group == 2
    assert task.can("legal_actions") and not task.can("teacher")
    assert problem.options["split"] == "train" and task.problems.count == float("inf")
    assert task.problems.evaluation(0).options["split"] == "eval"
    assert (opening.system_prompt, opening.observation) == ("Say the word.", "Turn 0.")
    assert first.reset_seed == first.turns[0].info["seed"] == problem.seed


def test_a_source_edits_prompts_and_plays_on_from_a_turn(coached):
    *_, group = SEEN["coach"][0]
    first, again, opened = group.episodes
    assert first.turns[0].prompt == "<|system|>open<|end|><|user|>Turn 0.<|end|><|assistant|>"
    assert first.score == pytest.approx(sum(mine.luck(turn.output) for turn in first.turns))
    assert (again.parent_id, again.shared_turns, opened.shared_turns) == (first.id, 2, 1)
    assert again.turns[1].output == first.turns[1].output and again.turns[2].output[:2] == "So"
    assert [one.success for one in group.completed] == [False, False, True]
    assert at.pass_rate(group.episodes) == pytest.approx(1 / 3)
    assert set(group.roots().values()) == {first.id}
    assert list(group.turn_owners()[again.id]) == [first.id, first.id, again.id]


def test_a_source_sets_groups_aside_evaluates_and_keeps_a_bank(coached):
    kept = {(row["group_id"], row["kept"]) for row in coached.turns()}
    assert kept == {("0", True), ("1", False)}
    wanted = {"eval/success": 1, "eval/alone_success": 0, "eval/lift_over_alone": 1}
    assert_holds(coached.metrics[0], wanted | {"eval/alone_failed_episodes": 0})
    bank = sorted(jsonl(coached.path / "bank.jsonl"), key=lambda row: row["id"])
    assert_holds(bank, [{"id": name, "hint": "open"} for name in "01"])


CALLS = {"multiply": {"a": 2, "b": 3}, "jam": {}, "shout": {"word": "hi"}, "add": {"amount": 5}}


def test_a_model_calls_functions_a_toolbox_and_an_object_with_state():
    """The warm start has one reply, which the model learns by heart."""
    calls = [
        {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for name, arguments in CALLS.items()
    ]
    messages = [
        {"role": "user", "content": "Use them. Go."},
        {"role": "assistant", "content": "", "tool_calls": calls},
    ]
    tools = map(at.tool_schema, (mine.multiply, mine.jam, mine.Counter().add, mine.shout))
    write_jsonl("talk.jsonl", [{"messages": messages, "tools": list(tools)}])
    write_jsonl("use.jsonl", [{"prompt": [{"role": "user", "content": "Use them."}], "answer": 10}])
    trainer(
        command(
            """run.dir=tools run.steps=0 warm_start.data=talk.jsonl warm_start.steps=80
            warm_start.lr=2e-2 warm_start.episodes_per_step=1 model.tiny.width=32
            rollout.max_reply_tokens=128 rollout.max_turns=1 env=dataset env.data=rows.jsonl
            env.eval_data=use.jsonl env.rewards=[mine.py:what_the_tools_did]
            env.tools=[mine.py:multiply,mine.py:jam,mine.py:megaphone]
            env.environment_factory=mine.py:Counter"""
        )
    )
    run = at.open_run("tools")
    [row] = run.turns(evaluation=True)
    assert "Use them. Go." in row["input"] and row["failure_cause"] == "failed tool"
    assert all(name in row["sent_action"] for name in CALLS)
    told = [one["content"] for one in row["info"]["messages"] if one["role"] == "tool"]
    assert told[0] == "6" and "It jammed." in told[1] and told[2:] == ["HI", "15"]
    assert_holds(run.metrics[0], {"eval/tool_calls": 4, "eval/tool_errors": 1, "eval/score": 1515})


def test_a_judge_scores_and_a_fault_fails_only_its_episodes():
    def verdict(body):
        score = 3 if "secret-10" in json.dumps(body) else "no number"
        return json.dumps({"1": {"reason": "Fair.", "score": score}})

    def undecided(answer, **columns):
        return [at.HookError("No.") if one == "12" else None for one in answer]

    rows = [*TEST_ROWS, {"prompt": "Say 12.", "answer": "12"}]
    rows = [row | {"hint": "secret-11" if row["answer"] == "11" else "secret-10"} for row in rows]
    with mock_api(verdict) as (url, requests):
        judge = at.Judge("Be kind.", f"wise@{url}", columns=("hint",), name="kind", top_score=4)
        result = at.train(
            *small("run.steps=0 eval.episodes=3 env.success_reward=undecided"),
            dataset=[row | {"hint": ""} for row in ROWS],
            eval_dataset=rows,
            rewards=[judge, undecided],
        )
    wanted = {"model": "wise", "path": "/v1/chat/completions", "key": "Bearer none"}
    assert_holds(requests[-1], wanted)
    assert "Be kind." in json.dumps(requests[-1]["messages"])
    by_answer = {r["reset_options"]["problem"]["answer"]: r for r in result.turns(evaluation=True)}
    wanted = {"score": 0.75, "unjudged": True, "error": None, "info": {"kind_reason": "Fair."}}
    assert_holds(by_answer["10"], wanted)
    assert by_answer["11"]["error"] and "No." in by_answer["12"]["error"]
    wanted = {"eval/reward/kind": 0.75, "eval/failed_episodes": 2, "eval/unjudged_episodes": 1}
    assert_holds(result.metrics[0], wanted)
