#!/usr/bin/env bash
# Evaluates a model or a checkpoint. Submit it from the checkout:
#   sbatch --gpus=1 --mem=96G --time=4:00:00 slurm/eval.sbatch experiment=pomdp_14b_zeroshot
#SBATCH --job-name=agent-eval
#SBATCH --nodes=1
exec "${PYTHON:-.venv/bin/python}" main.py mode=eval "$@"
