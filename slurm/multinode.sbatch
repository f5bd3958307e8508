#!/usr/bin/env bash
# Brings Ray up on all the job's nodes, then does what train.sbatch does, with a learner a GPU:
#   sbatch --nodes=2 --gpus-per-node=4 --cpus-per-task=32 --mem=0 --time=4:00:00 slurm/multinode.sbatch experiment=pomdp_7b
# From the environment, all optional: INTERFACE (such as ib0), RAY_PORT, RAY_AUTH_TOKEN, PYTHON.
#SBATCH --job-name=agent-trainer
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
# The warning must come at least a step, an evaluation and a save before the limit.
#SBATCH --signal=B:USR1@900
set -u

# Where the other scripts are.
scripts=slurm

if [[ -n ${INTERFACE:-} ]]; then
    host=$(ip -4 -brief address show dev "$INTERFACE" | awk -F '[ /]+' '{print $3}')
else
    name=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
    host=$(getent ahostsv4 "$name" | awk '{print $1; exit}')
    if [[ $host == 127.* && $host != "$name" ]]; then host=; fi # /etc/hosts often says that.
fi
: "${host:?no IPv4 address that other nodes can reach: set INTERFACE to their network}"
port=${RAY_PORT:-$((20000 + SLURM_JOB_ID % 5000 * 2))} # The learners meet at the next one.
export HEAD_NODE=$SLURMD_NODENAME HEAD=$host:$port
export RAY_AUTH_TOKEN=${RAY_AUTH_TOKEN:-$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')}
export RAY_FOLDER=/tmp/ray-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}

log=$(mktemp)
cpus=${SLURM_CPUS_PER_TASK:+--cpus-per-task=$SLURM_CPUS_PER_TASK}
srun --export=ALL "${cpus:---whole}" --kill-on-bad-exit bash -c '
    [[ $SLURMD_NODENAME == "$HEAD_NODE" ]] && role=head || role=worker
    exec "$1/ray_node.sh" $role "$HEAD" "$RAY_FOLDER" \
        --num-cpus="${SLURM_GPUS_ON_NODE:-$SLURM_CPUS_ON_NODE}"' bash "$scripts" >"$log" 2>&1 &
nodes=$!
trap 'kill $nodes 2>/dev/null; rm -f "$log"' EXIT
until (($(grep -c 'Ray runtime started' "$log") >= SLURM_JOB_NUM_NODES)); do
    if ((SECONDS > 600)) || ! kill -0 $nodes 2>/dev/null; then
        cat "$log" && echo "Ray did not start on every node: see above" >&2 && exit 1
    fi
    sleep 1
done

overrides=("cluster.address=$HEAD" "cluster.interface=${INTERFACE:-null}")
overrides+=("cluster.rendezvous_port=$((port + 1))")
overrides+=("cluster.learners=$((SLURM_JOB_NUM_NODES * ${SLURM_GPUS_ON_NODE:-1}))")
if [[ ${1:-} == *.py && $1 != *=* ]]; then # A script of your own gets them as its arguments.
    overrides=("$1" "${overrides[@]}")
    shift
fi
source "$scripts/train.sbatch" "${overrides[@]}" "$@"
