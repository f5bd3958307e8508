#!/usr/bin/env bash
# Evaluates a model or a checkpoint:
#   sbatch --gpus=1 --mem=96G --time=4:00:00 slurm/eval.sbatch experiment=pomdp_14b_zeroshot
#SBATCH --job-name=agent-eval
#SBATCH --nodes=1

# Where things are. PYTHON in the environment overrides the interpreter.
python=.venv/bin/python
program=(main.py)

exec "${PYTHON:-$python}" "${program[@]}" mode=eval "$@"
