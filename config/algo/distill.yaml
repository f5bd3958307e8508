# On-policy distillation: each token is reinforced by how much more likely a teacher finds it.
advantage: agent_trainer.recipes.distillation:from_teacher
teacher:
  path: null  # the teacher: a hub name, a model folder or a run folder, with the student's tokenizer
  weight: 1.0  # the weight of the teacher's term in each token's advantage
  reward_weight: 0.0  # the weight of GRPO's advantage from the task's reward, which is added to the teacher's term
