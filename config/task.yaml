# The keys of one task in a mix, under tasks.<name>, with their defaults.
env: null  # a preset of the env group
env_args: {}  # what env.* is to a single task, as in tasks.lake.env_args.size=3
rollout: {}  # its own episodes_per_group, max_turns, history_turns, token limits, format keys, oversampling, source, opponents
weight: 1.0  # its share of a step's groups is this / the sum of all weights; 0 only evaluates it
schedule: constant  # or linear or cosine, from weight to final_weight
final_weight: null  # where a schedule ends and then stays
schedule_steps: 100  # the step at which it gets there
