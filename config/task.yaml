# The keys of one task in a mix, under tasks.<name>, with their defaults.
env: null  # the task's environment, as a preset of the env group
env_args: {}  # the task's own env.* keys, as in tasks.lake.env_args.size=3
rollout: {}  # the task's own rollout keys: episodes_per_group, max_turns, history_turns, the token limits, the format keys, oversampling, source and the opponents
weight: 1.0  # the task's share of a step's groups is this weight over the sum of all weights; at 0 it is only evaluated
schedule: constant  # constant, or linear or cosine to move from weight to final_weight
final_weight: null  # the weight at the end of the schedule, and from then on
schedule_steps: 100  # the step at which the schedule ends
