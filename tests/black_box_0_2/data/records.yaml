# The names that 0.2.0 added to a trajectory row, and to a step's row of metrics.jsonl.
row: >-
  sent_action role unjudged rewound_to reset_seed reset_options random_seed opponents parent_id
  shared failure_cause
step: >-
  train/success_min train/success_max train/unjudged_episodes train/trimmed_episodes
  eval/success_min eval/success_max eval/unjudged_episodes eval/trimmed_episodes eval/score_low
  eval/score_high sampler/logprob_gap sampler/draft_acceptance sampler/drafted_share
  tokens/sampled time/sampled_tokens_per_second time/trained_tokens_per_second time/share_of_peak
  memory/micro_batch_tokens memory/recomputed information/dataset/mutual
  information/dataset/mutual_summed information/dataset/mutual_limit
  information/dataset/conditional_entropy information/dataset/z_score
  information/dataset/retrieval_accuracy information/dataset/retrieval_chance gradients/0/groups
  gradients/0/reward_variance gradients/0/task_norm gradients/0/kl_norm gradients/0/entropy_norm
