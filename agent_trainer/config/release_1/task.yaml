env: null
env_args: {}
rollout: {}
weight: 1.0
schedule: constant
final_weight: null
schedule_steps: 100
