# Every metric of metrics.jsonl. A name in <angle brackets> varies, and {a,b} stands for a and for b.
- title: Episodes
  about: >-
    These stand under `train/` for a step's training episodes, and under `eval/` for held-out ones.
    They leave out failed episodes and branches, and include the groups that a filter dropped.
    Wherever the terminal, `agent-analysis` or the report gives a success rate, it adds the number of failed episodes and the range that they leave open.
  metrics:
    "{train,eval}/success": The share of episodes that solved their problem. Once any episode of a task reports success or a loss, those that report neither count as losses. A task in which no episode reports either is left out. In an evaluation, the baselines' episodes count towards this rule too.
    "{train,eval}/success_min": The success rate if every failed episode had been lost.
    "{train,eval}/success_max": The success rate if every failed episode had been won.
    "{train,eval}/score": The mean return, which is the sum of an episode's rewards. With several roles, it adds up the rewards of all that the model played.
    "{train,eval}/turns": The mean number of replies in an episode.
    "{train,eval}/reply_tokens": The mean length of a reply, in tokens.
    "{train,eval}/invalid_share": The share of turns with no valid action. With tools, it covers the replies that attempt a call, and a reply is invalid if none of its calls can be read.
    "{train,eval}/cut_off_share": The share of replies that reached the token limit. A run warns once if there are any.
    "{train,eval}/episodes": The number of episodes that did not fail.
    "{train,eval}/failed_episodes": The number of episodes that ended in an error or a timeout. They are neither scored nor trained on.
    "{train,eval}/unjudged_episodes": The number of episodes that the success rate leaves out, because the reward that decides success gave `None`.
    "{train,eval}/trimmed_episodes": The number of episodes in which old turns were dropped from a prompt to fit `rollout.max_context_tokens`. A run warns once if there are any.
    "{train,eval}/context_full_episodes": The number of episodes that ended because a prompt could not fit `rollout.max_context_tokens`.
    "{train,eval}/reward/<name>": The mean of one reward function, or of one named reward of a rollout, before weighting. Episodes that got no value from it are left out. In a game, a seat's name gives what the game awarded to that seat, without the rewards that `step` returned for its own moves.
    "{train,eval}/logged/<name>": The mean of what a reward passed to `log_metric`, or a rollout to `Outcome.metrics`. The values that rewards log for one group are averaged first, and that mean stands for each of its episodes.
    "{train,eval}/tool_calls": The mean number of tool calls in an episode.
    "{train,eval}/tool_errors": The mean number of tool calls in an episode that ended in an error.
    "{train,eval}/vs_<opponent>/<seat>/{win,draw,loss,unfinished}": In a game, the share of episodes with that result, against one opponent and in one seat.
    "{train,eval}/opponent_invalid_share": In a game, the share of the opponent's moves that were invalid, taken in each episode and then averaged.

- title: Evaluation
  about: All intervals are 95% intervals over problems.
  metrics:
    "eval/success_{low,high}": The interval of the success rate.
    "eval/score_{low,high}": The interval of the mean return.
    "eval/pass@<k>": With `eval.repeats`, the unbiased estimate that at least one of k attempts succeeds. It is given for powers of two, and for all the repeats. If failed or unjudged episodes leave a problem fewer than k attempts, it counts with those, which can only lower the estimate. A problem with none left is left out.
    eval/problems: The number of distinct problems with at least one episode that did not fail.
    eval/temperature: The temperature at which they were sampled.
    "eval/<baseline>_success": A baseline's success rate on the same problems. `random` is the random agent. A skill run has `bare` and `placebo`, and a source can add its own.
    "eval/<baseline>_success_{low,high}": The interval of a baseline's success rate.
    "eval/<baseline>_success_{min,max}": A baseline's success rate if all its failed episodes had been lost, and if all had been won.
    "eval/<baseline>_failed_episodes": The number of a baseline's episodes that failed.
    "eval/lift_over_<baseline>": The model's success less a baseline's, as a mean over problems. It is given for every baseline except `random`.
    "eval/lift_over_<baseline>_{low,high}": The interval of that lift.

- title: The update
  metrics:
    step: The number of RL steps done. Step 0 is before any.
    format_version: The version of the file's format. `Run.metrics` leaves it out.
    train/score_std: The sample standard deviation of the returns within a group, averaged over groups. It includes branches and filtered groups, and a group with only one scored episode counts as 0. Where roles have their own returns, a group counts with its largest. At 0, a group advantage has nothing to learn from.
    train/kept_share: The share of the step's groups that the filter kept. Groups that failed, or that dynamic sampling replaced, count as not kept.
    train/lr: The policy's learning rate.
    train/grad_norm: The norm of the policy's gradient before clipping, averaged over the optimizer steps in which it was finite.
    train/entropy: The policy's mean entropy over the reply tokens that the update computed in all its epochs, in nats. Without a KL or entropy term, the update usually skips replies whose advantages are all 0. If the policy is not updated, this, the KL and the `mismatch/` metrics come from one micro-batch.
    train/clip_fraction: The share of the update's reply tokens whose loss the clip changed. It is null for `sapo` and `opsd`, which have no clip.
    train/kl: The k3 estimate of the KL to the model that RL started from, as a mean over the update's reply tokens. It is null unless `algo.kl_coef` is above 0 or the loss needs that model.
    train/kl_max: The largest k3 estimate of that KL at any token.
    train/critic_loss: With PPO, half the critic's squared error, as a mean over reply tokens.
    train/critic_grad_norm: With PPO, the norm of the critic's gradient before clipping, averaged over optimizer steps.
    train/distillation_loss: The mean loss under `algo.surrogate=opsd`.
    train/nonfinite_updates: The number of optimizer steps, the policy's and the critic's, that were skipped because the gradient was not finite.
    moe/max_load: For a mixture of experts, the busiest expert's tokens over the mean expert's, averaged over the layers. At 1 the load is even.
    moe/unused_share: For a mixture of experts, the share of experts that got no token in the update.

- title: Groups
  about: These count what became of the groups in the buffer since the step before.
  metrics:
    groups/completed: Groups that the filter kept for the update. They count even if the update was then skipped because no advantage differed from 0.
    groups/filtered: Groups that a filter dropped, that dynamic sampling replaced, or that were set aside, such as those outside a challenger's band.
    groups/failed: Groups in which every episode failed.
    groups/aborted: Groups that were running when new weights came. They continue or start again, as `rollout.carry_episodes` says.
    groups/expired: Groups that became too stale. Their problems are sampled again, at most `rollout.max_regenerations` times. One that is given up also counts in `groups/dropped`.
    groups/dropped: Groups that were given up, because they expired too often, came from outside and were too stale, or overflowed `gateway.max_queued_groups`.
    groups/held: Groups that stayed in the buffer when the step's batch was taken, running or finished.
    groups/also_evaluated: Groups of this step whose problem the latest evaluation also has, so that it is not truly held out. Problems are compared by their ids.
    groups/recovered: Outside groups that were read from the journal after a restart.
    groups/dropped_episodes: The number of episodes in the dropped groups of outside tasks.

- title: Stale data
  about: >-
    Here d is a token's log-prob under the learner's weights before the step, less its log-prob under the sampler.
    The `mismatch/` metrics cover the replies that the update needed and that have the sampler's log-probs.
    If the two agree within 0.001 on the first mini-batch's fresh tokens, later replies with no stale token are not scored again, and count with d = 0.
  metrics:
    "staleness/{mean,max}": The learner steps by which a group's oldest token lags behind the weights, as the mean and the largest over the step's groups, filtered ones included.
    mismatch/kl: The mean of −d, which estimates the KL from the sampler to the learner.
    mismatch/k3: The mean of eᵈ − d − 1, which estimates the same KL and is never negative.
    mismatch/max_gap: The largest absolute value of d.
    mismatch/masked_share: The share of tokens that `correction.mode=mask` left out.
    mismatch/vetoed_share: The share of replies that `correction.veto` left out.
    mismatch/effective_share: The effective sample size as a share of the kept tokens, which is mean(w)² / mean(w²) for the importance weights w.

- title: The sampler
  metrics:
    sampler/logprob_max_diff: The largest gap between the sampler's and the learner's log-probs, over the fresh tokens that the learner scored before its weights moved. It is null if all tokens were stale.
    sampler/logprob_gap: The mean gap between the sampler's and the learner's log-probs over fresh tokens, where no token counts for more than 1. Gaps are first multiplied by the temperature, if that is below 1. Unlike the largest gap, it does not grow with the batch.
    sampler/draft_acceptance: Of the tokens that the native sampler drafted for training replies, the share that the model then drew.
    sampler/drafted_share: The share of the training replies' tokens that came from accepted drafts.
    sampler/preemptions: How often vLLM computed a reply again because its cache was full, since the step before. It is null with another sampler.
    sampler/restarts: The number of sampler actors that were replaced since the command started.

- title: Tokens, time and memory
  metrics:
    tokens/sampled: The reply tokens in the step's groups, including failed episodes and the groups that a filter dropped. A turn that branches share counts once.
    tokens/total: The tokens that one epoch of the policy update would compute with one row for each turn.
    tokens/unique: The tokens that one epoch of the policy update did compute, where a shared prefix counts once.
    time/step: The seconds that the step took, without evaluation and saving.
    time/rollout: The seconds that the learner waited for its batch.
    time/update: The seconds from the batch to the new weights, including diagnostics, advantages and sending the weights to the samplers.
    time/eval: The seconds that the evaluation took.
    time/sampled_tokens_per_second: The reply tokens since the step before, an evaluation's included, over the time that their sampler was at work. The rates of several samplers are added up.
    time/trained_tokens_per_second: The tokens that the policy update computed in all its epochs, over the learner's part of `time/update`. A shared prefix counts once.
    time/share_of_peak: >-
      The arithmetic of the policy's products with its weights, forward and backward, as a share of what the learners' devices could do in the learner's part of `time/update`.
      Their peak is measured at the start, on a large matrix product in `model.dtype`.
      Attention, recomputation, the critic, the reference and last-layer outputs that nobody reads count as time, but not as arithmetic.
    memory/gpu_peak_gb: The most GPU memory that torch has allocated in any learner since it started. vLLM's is not counted.
    memory/micro_batch_tokens: The update's limit on the tokens in a micro-batch, which shows what `auto` chose.
    memory/recomputed: It is 1 if the update recomputed activations, and 0 if it did not.

- title: Diagnostics
  about: >-
    The keys under `diagnostics` switch these on. A reasoning's matched value is its mean token log-prob after its own prompt.
    Its marginal is the log of the mean, over all drawn prompts, of the exponential of that same quantity.
  metrics:
    information/<task>/mutual: The mean of matched − marginal. It is near 0 if the reasoning does not depend on the prompt.
    information/<task>/mutual_summed: The mutual information with summed log-probs, which is a true estimate in nats. It is near 0 for a policy that ignores its prompt, and near `mutual_limit` for one that copies it.
    information/<task>/mutual_limit: The entropy of the drawn prompts, which is log N for N distinct ones.
    information/<task>/conditional_entropy: The mean of −matched.
    information/<task>/z_score: The value of `mutual` over the standard deviation of the marginals, to which 0.001 is added.
    information/<task>/retrieval_accuracy: The share of reasonings that are most likely after their own prompt. Identical prompts count as one, and ties share the credit.
    information/<task>/retrieval_chance: The retrieval accuracy that would result if the reasonings were dealt to the prompts at random.
    gradients/<bucket>/groups: The number of groups in one bucket. Buckets are numbered from the lowest reward variance.
    gradients/<bucket>/reward_variance: The mean variance of the returns within the bucket's groups.
    "gradients/<bucket>/{task,kl,entropy}_norm": The gradient norm of one term of the loss, with its coefficient, if the bucket were one mini-batch. A term that is switched off is null.

- title: Outside agents
  about: Counts are since the step before, unless they say otherwise.
  metrics:
    gateway/aborted_episodes: Episodes that their clients aborted, in training or evaluation.
    gateway/idle_episodes: Episodes that were discarded because they made no model call for too long.
    gateway/empty_episodes: Episodes that ended without any reply.
    gateway/late_episodes: Training episodes that were already too stale when they ended, and so entered no group.
    gateway/refused_groups: Atropos groups that were refused.
    gateway/repeated_groups: Atropos groups that were taken for retries, and so not counted again.
    gateway/clients: The number of clients at the end of the step.
    gateway/open_episodes: The number of open episodes at the end of the step.
    client/<name>: The mean of one number in the `log_metrics` of clients' recorded training episodes. Up to 64 names are kept.

- title: Hooks and recipes
  metrics:
    advantage/<name>: The last value that an advantage function passed to `batch.log_metric`. Distillation reports its mean `reverse_kl` here.
    loss/<name>: The mean of all the values that a loss passed to `inputs.log_metric` in the step. Pass a value for each token to get a mean over tokens, since a single number counts once for each micro-batch.
    source/<name>: What a source returned from its `metrics` method.
    outcomes/<name>: The number of episodes with one outcome, such as what became of a challenger's proposals. If an outcome did not occur in a step, its metric is left out.
