# The names that the first release wrote: in a trajectory row, in each kind of row of
# metrics.jsonl, and in a row of the MAP table.
row: >-
  format_version step task problem_id group_id episode_id turn input parent_turn output action
  reward reward_breakdown score success kept finish_reason end_reason error outcome weight_version
  advantage kl info input_ids output_ids logprobs
start: >-
  step eval/success eval/score eval/turns eval/reply_tokens eval/invalid_share eval/cut_off_share
  eval/episodes eval/failed_episodes eval/context_full_episodes eval/success_low eval/success_high
  eval/random_success eval/random_success_low eval/random_success_high eval/problems
  eval/temperature time/eval format_version
step: >-
  step train/success train/score train/turns train/reply_tokens train/invalid_share
  train/cut_off_share train/episodes train/failed_episodes train/context_full_episodes
  train/score_std train/kept_share groups/completed groups/filtered groups/failed groups/aborted
  groups/expired groups/dropped groups/held train/grad_norm train/entropy train/clip_fraction
  train/kl train/critic_loss train/critic_grad_norm train/distillation_loss train/kl_max train/lr
  train/nonfinite_updates sampler/logprob_max_diff tokens/total tokens/unique mismatch/kl
  mismatch/k3 mismatch/max_gap mismatch/masked_share mismatch/vetoed_share
  mismatch/effective_share memory/gpu_peak_gb staleness/max staleness/mean time/rollout
  time/update sampler/restarts time/step eval/success eval/score eval/turns eval/reply_tokens
  eval/invalid_share eval/cut_off_share eval/episodes eval/failed_episodes
  eval/context_full_episodes eval/success_low eval/success_high eval/random_success
  eval/random_success_low eval/random_success_high eval/problems eval/temperature time/eval
  format_version
evaluation: >-
  step eval/success eval/score eval/turns eval/reply_tokens eval/invalid_share eval/cut_off_share
  eval/episodes eval/failed_episodes eval/context_full_episodes eval/success_low eval/success_high
  eval/random_success eval/random_success_low eval/random_success_high eval/problems
  eval/temperature format_version
collection: >-
  step train/success train/score train/turns train/reply_tokens train/invalid_share
  train/cut_off_share train/episodes train/failed_episodes train/context_full_episodes
  train/score_std train/kept_share groups/completed groups/filtered groups/failed groups/aborted
  groups/expired groups/dropped groups/held time/step format_version
ppo: >-
  step train/success train/score train/turns train/reply_tokens train/invalid_share
  train/cut_off_share train/episodes train/failed_episodes train/context_full_episodes
  train/score_std train/kept_share groups/completed groups/filtered groups/failed groups/aborted
  groups/expired groups/dropped groups/held train/grad_norm train/entropy train/clip_fraction
  train/kl train/critic_loss train/critic_grad_norm train/distillation_loss train/kl_max train/lr
  train/nonfinite_updates sampler/logprob_max_diff tokens/total tokens/unique mismatch/kl
  mismatch/k3 mismatch/max_gap mismatch/masked_share mismatch/vetoed_share
  mismatch/effective_share memory/gpu_peak_gb staleness/max staleness/mean time/rollout
  time/update sampler/restarts time/step eval/success eval/score eval/turns eval/reply_tokens
  eval/invalid_share eval/cut_off_share eval/episodes eval/failed_episodes
  eval/context_full_episodes eval/success_low eval/success_high eval/random_success
  eval/random_success_low eval/random_success_high eval/problems eval/temperature time/eval
  format_version
challenger: >-
  step train/success train/score train/turns train/reply_tokens train/invalid_share
  train/cut_off_share train/episodes train/failed_episodes train/context_full_episodes
  train/score_std train/kept_share train/proposer/success train/proposer/score
  train/proposer/turns train/proposer/reply_tokens train/proposer/invalid_share
  train/proposer/cut_off_share train/proposer/episodes train/proposer/failed_episodes
  train/proposer/context_full_episodes train/proposer/score_std train/proposer/kept_share
  train/solver/success train/solver/score train/solver/turns train/solver/reply_tokens
  train/solver/invalid_share train/solver/cut_off_share train/solver/episodes
  train/solver/failed_episodes train/solver/context_full_episodes train/solver/score_std
  train/solver/kept_share groups/completed groups/filtered groups/failed groups/aborted
  groups/expired groups/dropped groups/held outcomes/duplicate outcomes/in_band outcomes/too_large
  train/grad_norm train/entropy train/clip_fraction train/kl train/critic_loss
  train/critic_grad_norm train/distillation_loss train/kl_max train/lr train/nonfinite_updates
  sampler/logprob_max_diff tokens/total tokens/unique mismatch/kl mismatch/k3 mismatch/max_gap
  mismatch/masked_share mismatch/vetoed_share mismatch/effective_share memory/gpu_peak_gb
  staleness/max staleness/mean time/rollout time/update sampler/restarts time/step eval/success
  eval/score eval/turns eval/reply_tokens eval/invalid_share eval/cut_off_share eval/episodes
  eval/failed_episodes eval/context_full_episodes eval/success_low eval/success_high
  eval/random_success eval/random_success_low eval/random_success_high eval/problems
  eval/temperature time/eval format_version
skill: >-
  step train/success train/score train/turns train/reply_tokens train/invalid_share
  train/cut_off_share train/episodes train/failed_episodes train/context_full_episodes
  train/score_std train/kept_share groups/completed groups/filtered groups/failed groups/aborted
  groups/expired groups/dropped groups/held train/grad_norm train/entropy train/clip_fraction
  train/kl train/critic_loss train/critic_grad_norm train/distillation_loss train/kl_max train/lr
  train/nonfinite_updates sampler/logprob_max_diff tokens/total tokens/unique mismatch/kl
  mismatch/k3 mismatch/max_gap mismatch/masked_share mismatch/vetoed_share
  mismatch/effective_share memory/gpu_peak_gb staleness/max staleness/mean time/rollout
  time/update sampler/restarts time/step eval/success eval/score eval/turns eval/reply_tokens
  eval/invalid_share eval/cut_off_share eval/episodes eval/failed_episodes
  eval/context_full_episodes eval/success_low eval/success_high eval/random_success
  eval/random_success_low eval/random_success_high eval/bare_success eval/bare_success_low
  eval/bare_success_high eval/lift_over_bare eval/lift_over_bare_low eval/lift_over_bare_high
  eval/placebo_success eval/placebo_success_low eval/placebo_success_high eval/lift_over_placebo
  eval/lift_over_placebo_low eval/lift_over_placebo_high eval/problems eval/temperature time/eval
  format_version
gateway: >-
  step train/success train/score train/turns train/reply_tokens train/invalid_share
  train/cut_off_share train/episodes train/failed_episodes train/context_full_episodes
  train/score_std train/kept_share train/agents/success train/agents/score train/agents/turns
  train/agents/reply_tokens train/agents/invalid_share train/agents/cut_off_share
  train/agents/episodes train/agents/failed_episodes train/agents/context_full_episodes
  train/agents/score_std train/agents/kept_share train/sums/success train/sums/score
  train/sums/turns train/sums/reply_tokens train/sums/invalid_share train/sums/cut_off_share
  train/sums/episodes train/sums/failed_episodes train/sums/context_full_episodes
  train/sums/score_std train/sums/kept_share train/sums/sums_0/success train/sums/sums_0/score
  train/sums/sums_0/turns train/sums/sums_0/reply_tokens train/sums/sums_0/invalid_share
  train/sums/sums_0/cut_off_share train/sums/sums_0/episodes train/sums/sums_0/failed_episodes
  train/sums/sums_0/context_full_episodes train/sums/sums_0/score_std train/sums/sums_0/kept_share
  groups/completed groups/filtered groups/failed groups/aborted groups/expired groups/dropped
  groups/held groups/agents/completed groups/agents/filtered groups/agents/failed
  groups/agents/aborted groups/agents/expired groups/agents/dropped groups/agents/held
  groups/sums/completed groups/sums/filtered groups/sums/failed groups/sums/aborted
  groups/sums/expired groups/sums/dropped groups/sums/held train/grad_norm train/entropy
  train/clip_fraction train/kl train/critic_loss train/critic_grad_norm train/distillation_loss
  train/kl_max train/lr train/nonfinite_updates sampler/logprob_max_diff tokens/total
  tokens/unique mismatch/kl mismatch/k3 mismatch/max_gap mismatch/masked_share
  mismatch/vetoed_share mismatch/effective_share memory/gpu_peak_gb staleness/max staleness/mean
  time/rollout time/update sampler/restarts gateway/clients gateway/open_episodes
  gateway/aborted_episodes gateway/idle_episodes gateway/empty_episodes gateway/refused_groups
  client/calls time/step format_version
map: >-
  step n score think_len act_pct map_pct position_pct row0_pct perception_pct retention_pct
  inner_retention_pct hallucination_pct recall_pct exact_pct retention_by_age
