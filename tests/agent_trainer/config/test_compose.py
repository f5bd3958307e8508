import re

import pytest
import yaml

from agent_trainer.cli import main
from agent_trainer.config.compose import load_config, presets
from agent_trainer.config.identity import digest, new_folder, training_settings
from agent_trainer.config.overrides import CONFIG_DIR, declared_keys


@pytest.mark.parametrize("prefix", ["", "+", "++"])
def test_every_prefix_works_on_keys_and_groups(prefix):
    config = load_config(
        [prefix + o for o in ("algo=ppo", "run.steps=9", "algo.critic.lam=0.5", "env.size=6")]
    )
    assert (config.algo.critic.lam, config.run.steps, config.env.args["size"]) == (0.5, 9, 6)


@pytest.mark.parametrize("folder", ["données", "my runs/a=1,b (2)", "2026", "it's", "a\\b"])
def test_a_folder_name_needs_no_quotes(folder):
    assert load_config([f"run.dir={folder}"]).run.dir == folder


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("++run.stpes=9", "Did you mean run.steps?"),
        ("envv.size=6", "Did you mean env.size?"),
        ("algo=pop", "Choose from bnpo, dapo"),
        ("run.steps", "write key=value"),
        ("run.steps=many", "run.steps='many' is not valid"),
        ("run.steps=-1", "greater than or equal to 0"),
        ("run.steps=1,2", "run.steps='1,2' is not valid"),
        ("optim.lr=nan", "optim.lr=nan is not valid"),
        ("rollout.temperature=0", "greater than 0"),
        ("rollout.episodes_per_group=1", "a group of one trains nothing"),
        ("rollout.max_reply_tokens=9999", "raise it above"),
        ("filter.value=0.5", "set filter.strategy"),
        ("algo.critic.lam=0.9", "algo=ppo"),
        ("algo.advantage=gigpo", "choose algo=gigpo"),
        ("algo.gigpo.gamma=0.9", "comes with algo=gigpo"),
        ("algo=ppo filter.resample_rounds=1 rollout.episodes_per_group=1", "a group of one"),
        ("eval.agent=random", "add mode=eval"),
        ("model.path=", "model.path is not set"),
        ("env=custom", "env.id is not set"),
        ("sampler=api", "needs sampler.base_url"),
        ("sampler=api sampler.base_url=http://me:pw@127.0.0.1/v1", "no query or password"),
        ("sampler=api sampler.base_url=http://127.0.0.1/v1", "add mode=eval"),
        ("sampler.base_url=http://127.0.0.1/v1", "add sampler=api"),
        ("env.map_reward=-1", "map_reward must be"),
        ("env.remembered_map=lost", "intact, blank, corrupt"),
        ("sampler.tensor_parallel=2", "add sampler=vllm"),
        ("sampler=vllm sampler.tensor_parallel=2", "set cluster.learners to a multiple"),
        ("cluster=inline cluster.learners=2", "set cluster=ray"),
        ("cluster.address=auto", "host:port"),
        ("cluster.address=node:99999", "host:port"),
        ("run.seed=${nope}", "nope"),
        ("cluster=inline cluster.samplers=1", "set cluster=ray"),
        (
            "cluster.samplers=1 rollout.publish_every=3 rollout.max_staleness=1",
            "raise rollout.max_",
        ),
        ("rollout.publish_every=2 rollout.max_staleness=1", "set cluster.samplers=1"),
        ("rollout.oversampling=0.5", "greater than or equal to 1"),
        ("correction.mode=mask", "set correction.level"),
        ("correction.veto=[2,3]", "around 1"),
        ("eval.repeats=4", "raise eval.temperature"),
        ("experiment=cocktail env.size=6", "no effect beside a mix"),
        ("experiment=cocktail env=bandit", "no effect beside a mix"),
        ("experiment=cocktail tasks.laek.weight=2", "tasks.laek.env must name a preset"),
        ("tasks.a=bandit", "tasks.a.env must name a preset"),
        ("tasks=bandit", "holds tasks by name"),
        ("tasks.a.env=bandit tasks.a.wieght=2", "Did you mean tasks.a.weight?"),
        ("tasks.a.env=bandit tasks.a.env_args=2", "is a section"),
        ("tasks.a.env=bandit tasks.a.rollout.temperature=2", "cannot differ between tasks"),
        ("tasks.a.env=bandit tasks.a.rollout.max_turns=0", "tasks.a.rollout.max_turns=0 is not"),
        ("tasks.a.env=bandit tasks.a.rollout.max_context_tokens=9000", "longer context"),
        ("tasks.a.env=bandit tasks.a.rollout.episodes_per_group=1", "a group of one"),
        ("tasks.a.env=bandit tasks.a.schedule=linear", "in tasks.a, final_weight goes with"),
        ("tasks.a.env=bandit tasks.a.weight=0", "weight comes to 0"),
        ("tasks.a.env=custom", "tasks.a.env_args.id is not set"),
        ("tasks.a.env=bandit tasks.a.env_args.size=3", "write env.KEY as tasks.a.env_args.KEY"),
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_exit(capsys, argument, message):
    assert main(argument.split()) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    "choice", [f"{group}={name}" for group, names in presets().items() for name in names]
)
def test_every_preset_composes(choice):
    named = "custom game gem gymnasium minigrid openenv textarena textworld verifiers"
    needs = {
        **{f"env={name}": "env.id=x" for name in named.split()},
        "algo=distill": "algo.teacher.path=x",
        "env=dataset": "env.data=rows.jsonl",
        "env=swarm": "warm_start.steps=0",
        "env=atropos": "warm_start.steps=0",
        "algo=opsd": "experiment=skill skill.reflexion=true run.name=pomdp_tiny",
        "sampler=api": "mode=eval model.path=m sampler.base_url=http://127.0.0.1",
    }
    config = load_config([choice, *needs.get(choice, "").split()])
    group, name = choice.split("=")
    assert config.run.name == (name if group == "experiment" else "pomdp_tiny")


def test_a_named_algo_wins_over_the_experiment_and_a_key_over_both():
    assert (load_config().algo.kl_coef, load_config(["algo=ppo"]).algo.kl_coef) == (0.02, 0.02)
    config = load_config(["algo.clip_high=0.5", "algo=dapo"])
    algo = config.algo
    assert (algo.kl_coef, algo.aggregation, algo.clip_high) == (0, "token_mean", 0.5)
    assert (algo.minibatch_episodes, config.filter.resample_rounds) == (32, 3)
    assert load_config(["algo=starpo_s", "experiment=pomdp_3b"]).filter.value == 0.25


def test_every_key_is_explained_where_it_is_declared():
    text = "\n".join(path.read_text() for path in CONFIG_DIR.rglob("*.yaml"))
    leaves = [key for key, kind in declared_keys() if not hasattr(kind, "model_fields")]
    unexplained = [
        key for key in leaves if not re.search(rf"^ *{key.split('.')[-1]}:.*  # \S", text, re.M)
    ]
    assert not unexplained and len(leaves) <= 200


def test_the_default_folder_follows_the_settings_that_affect_training():
    def folder(*overrides):
        return new_folder(load_config(overrides))

    assert folder() == folder(
        "run.steps=999", "cluster=inline", "log.wandb=offline", "run.save_every=3"
    )
    changes = ["run.seed=1", "algo=ppo", "env.size=6", "model.path=a/b", "model.tiny.layers=9"]
    changes += ["gateway.collection=finish_enough_episodes"]
    assert len({folder(), *map(folder, changes)}) == 7


def test_a_key_that_a_later_release_adds_as_null_moves_no_folder():
    settings = training_settings(load_config())
    assert digest(settings) == digest(settings | {"algo.new": None})
    assert digest(settings) != digest(settings | {"algo.new": 0})
    own = training_settings(load_config(["env=custom", "env.id=mine.py:Mine"]))
    assert digest(settings) == digest(settings | {"env.new": None})
    assert digest(own) != digest(own | {"env.limit": None})


PRESET = "# @package _global_\ndefaults: [pomdp_tiny, _self_]\nrun:\n  name: café\n"


def with_preset(folder, name, data):
    (folder / "my presets" / "experiment").mkdir(parents=True)
    (folder / "my presets" / "experiment" / name).write_bytes(data)
    return main(["--config-dir", str(folder / "my presets"), "experiment=mine", "--cfg", "job"])


@pytest.mark.parametrize("name", ["mine.yaml", "mine.yml"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_own_presets_join_ours_as_editors_save_them(tmp_path, capsys, name, encoding):
    text = "---\n" + PRESET if name.endswith(".yml") else PRESET
    assert with_preset(tmp_path, name, text.replace("\n", "\r\n\r\n").encode(encoding)) == 0
    expected = load_config(["run.name=café"]).model_dump(mode="json")
    assert yaml.safe_load(capsys.readouterr().out) == expected


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("mine.yaml", PRESET.encode("cp1252"), "line 4, is not UTF-8"),
        ("mine.yaml", b"#" * (2**20 + 1), "over the limit of 1 MiB"),
        ("mine.yaml", b"run: {name: mine}", "must start with the line"),
        ("mine.yaml", PRESET.replace("  ", "\t").encode(), "my presets/experiment/mine.yaml"),
        ("cocktail.yaml", PRESET.encode(), "name of a built-in preset"),
        ("other.yaml", PRESET.encode(), "there is no experiment=mine"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_preset_that_cannot_be_used_says_why(tmp_path, capsys, name, data, message):
    assert with_preset(tmp_path, name, data) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
