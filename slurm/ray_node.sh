#!/usr/bin/env bash
# Runs one Ray node until it gets SIGTERM, with no call to cloud metadata addresses:
#   RAY_AUTH_TOKEN=... slurm/ray_node.sh head|worker HOST:PORT FOLDER [options of ray start]
# HOST:PORT is the head's. FOLDER takes sockets and logs: keep it short and on a local disk.
set -euo pipefail

# Where things are. PYTHON in the environment overrides the interpreter.
python=.venv/bin/python

role=$1 host=${2%:*} port=${2##*:} folder=$3
shift 3
: "${RAY_AUTH_TOKEN:?must be one secret for all nodes and the trainer}"
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 PYTHONUNBUFFERED=1
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0
# HOME changes below, and what pip installed with --user must still be found.
export PYTHONUSERBASE=${PYTHONUSERBASE:-~/.local}

# Even with usage stats off, Ray asks where it is running unless its home folder has this file.
(umask 077 && mkdir -p "$folder")
echo '{}' >"$folder/ray_bootstrap_config.yaml"

if [[ $role == head ]]; then
    options=(--head --node-ip-address="$host" --port="$port" --temp-dir="$folder")
    options+=(--include-dashboard=false)
else
    options=(--address="$host:$port")
    until (: <"/dev/tcp/$host/$port") 2>/dev/null; do
        ((SECONDS < 600)) || { echo "no Ray head answers at $host:$port" >&2 && exit 1; }
        sleep 1
    done
fi
# Free ports, since other jobs may share the node.
options+=(--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)
# If it finds grpc, Ray also starts a server for remote clients, on a fixed port. We need none.
ray='import sys; sys.modules["grpc"] = None; from ray.scripts.scripts import main; main()'
HOME=$folder exec "${PYTHON:-$python}" -P -c "$ray" start --block "${options[@]}" "$@"
