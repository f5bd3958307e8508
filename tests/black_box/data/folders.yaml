# The folder under runs/ that each command had in the first release.
experiment=atropos: atropos-83a0c2a4
experiment=bandit_smollm2: bandit_smollm2-0960b6b8
experiment=challenger: challenger-3db12c7d
experiment=challenger_code: challenger_code-2716d190
experiment=challenger_workspace: challenger_workspace-422add4a
experiment=cocktail: cocktail-43fd036e
experiment=memory_none: memory_none-a0e4f1c7
experiment=memory_reward: memory_reward-e7e700f2
experiment=memory_turn: memory_turn-f4ec0479
experiment=pomdp_14b_zeroshot: pomdp_14b_zeroshot-eval-2ed55643
experiment=pomdp_3b: pomdp_3b-b9421273
experiment=pomdp_3b_nomem: pomdp_3b_nomem-667fea66
experiment=pomdp_7b: pomdp_7b-543be669
experiment=pomdp_smollm2: pomdp_smollm2-0af920ec
experiment=pomdp_tiny: pomdp_tiny-6e650615
experiment=skill: skill-cbb3c548
experiment=swarm: swarm-43beb753
experiment=swarm_cocktail: swarm_cocktail-25bc05bf
experiment=swarm_tiny: swarm_tiny-d275c45c
experiment=zeroshot: zeroshot-eval-86e63324
algo=ppo: pomdp_tiny-5b2155c7
algo=gigpo: pomdp_tiny-c08f73cf
algo=dapo: pomdp_tiny-06e2e19a
run.seed=1: pomdp_tiny-eb1a3088
env=frozen_lake: pomdp_tiny-9024bb2e
env=custom env.id=user_envs.py:Climb env.needs=null eval.episodes=2: pomdp_tiny-b0df6a07
experiment=pomdp_3b model=qwen25_14b: pomdp_3b-e653fb73
mode=eval eval.agent=teacher: pomdp_tiny-eval-350d2a6b
experiment=cocktail mode=eval eval.agent=random: cocktail-eval-a6cba32c
mode=collect eval.agent=teacher: pomdp_tiny-collect-1a2c2eec
experiment=swarm mode=collect: swarm-collect-fcc70e67
