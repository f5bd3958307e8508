"""The settings of the study's arms. `docs/results.md` says how they were chosen."""

from benchmarks.study.demonstrations import MAX_TURNS

EVERY_RUN = (
    *("env=sokoban_three_way", f"rollout.max_turns={MAX_TURNS}", "eval.episodes=512"),
    *("cluster=inline", "cluster.threads=1", "log.report=false"),
)

IMITATION = "imitation"
IMITATION_SETTINGS = ("warm_start.episodes_per_step=64", "optim.weight_decay=3.0", "run.steps=0")
IMITATION_STEPS = (200, 400, 800)  # Each is a run of its own, whose rate falls to 0.

# These arms start from the best imitation, and each may sample the same number of tokens.
SAMPLING_SETTINGS = ("warm_start.steps=0", "optim.schedule=constant", "rollout.temperature=1.0")
OWN_WINS, GRPO, FORKED = "own_wins", "grpo", "forked"
SAMPLING_ARMS = {
    OWN_WINS: (
        "algo.advantage=benchmarks.study.own_wins:wins",
        "algo.surrogate=benchmarks.study.own_wins:cross_entropy",
    ),
    GRPO: (),
    "gigpo": ("algo=gigpo",),
    "ppo": ("algo=ppo",),
    FORKED: (
        *("algo=forked", "rollout.episodes_per_group=4", "algo.minibatch_episodes=16"),
        *("forked_rollouts.rule=lost", "forked_rollouts.points=2", "forked_rollouts.last_turn=10"),
        "algo.kl_coef=0.007",  # Its advantages are about a third of GRPO's in size.
    ),
}
BASELINES = (IMITATION, OWN_WINS)
