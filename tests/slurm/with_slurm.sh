#!/usr/bin/env bash
# Runs a command beside a real SLURM, in a network namespace that has only loopback. Both of its
# nodes are this machine.
# Needs root, and Debian's slurmctld, slurmd, slurm-client and iproute2.
set -euo pipefail

if [[ -z ${IN_NAMESPACE:-} ]]; then
    for program in slurmctld slurmd sbatch ip unshare; do
        command -v $program >/dev/null || { echo "$program is missing: see $0" >&2; exit 1; }
    done
    IN_NAMESPACE=1 exec unshare --net "$0" "$@"
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo # Without a second address, SLURM's look-ups fail, and Ray takes one node.

folder=$(mktemp -d)
export SLURM_CONF=$folder/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool-%n
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd-%n.pid
NodeName=one NodeHostname=$(hostname -s) NodeAddr=127.0.0.2 Port=17001 CPUs=1
NodeName=two NodeHostname=$(hostname -s) NodeAddr=127.0.0.2 Port=17002 CPUs=1
PartitionName=all Nodes=ALL Default=YES State=UP
CONF
slurmctld -D >"$folder/slurmctld.log" 2>&1 &
daemons=$!
for node in one two; do
    slurmd -D -N $node >"$folder/slurmd-$node.log" 2>&1 &
    daemons+=" $!"
done
trap 'kill $daemons; wait; rm -rf "$folder"' EXIT

for _ in {1..60}; do
    if [[ $(sinfo --noheader --format=%T 2>/dev/null) == idle ]]; then
        PRIVATE_SLURM=1 "$@"
        exit
    fi
    sleep 0.5
done
tail "$folder"/*.log >&2
exit 1
