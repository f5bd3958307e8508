#!/usr/bin/env bash
# Trains on one node, and requeues itself at the time limit. Submit it with your site's options
# before the script and overrides after it:
#   sbatch --gpus=1 --cpus-per-task=8 --mem=64G --time=4:00:00 slurm/train.sbatch experiment=pomdp_3b
# A first argument that ends in .py is a script of your own, which runs in place of the command.
#SBATCH --job-name=agent-trainer
#SBATCH --nodes=1
#SBATCH --requeue
#SBATCH --open-mode=append
# The warning must come at least a step, an evaluation and a save before the limit.
#SBATCH --signal=B:USR1@900
set -u

# Where things are. PYTHON in the environment overrides the interpreter.
python=.venv/bin/python
program=(main.py)

warned=0
trap 'warned=1; kill -USR1 "${trainer:-}" 2>/dev/null' USR1
[[ ${1:-} == *.py && $1 != *=* ]] || set -- "${program[@]}" "$@"
# In a terminal, Ctrl-C goes to the trainer, which bash would otherwise start deaf to it.
trap : INT
(trap - INT && AGENT_TRAINER_JOB_REQUEUES=1 exec "${PYTHON:-$python}" "$@") &
trainer=$!

# A trapped signal ends a wait early.
while kill -0 "$trainer" 2>/dev/null; do wait "$trainer"; done
wait "$trainer"
status=$?

# 75: it saved and paused. 138: the warning came before it was listening.
if ((warned && (status == 75 || status == 138))); then
    job=$SLURM_JOB_ID # For one task of an array, that would name them all.
    if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; fi
    scontrol requeue "$job"
    exit
fi
exit "$status"
