#!/usr/bin/env bash
# Run the Slurm tests against a one-node cluster on loopback, which this starts and stops.
# It needs root, and Debian's slurmctld, slurmd, slurm-client and munge.
set -euo pipefail
cd "$(dirname "$0")/.."

home=$(mktemp -d)
chmod 755 "$home"
mkdir "$home/state" "$home/spool"
export SLURM_CONF="$home/slurm.conf"

stop() {
  scancel --name=inrfit || true
  # shellcheck disable=SC2046
  kill $(jobs -p) || true
  wait || true
  rm -rf "$home"
}
trap stop EXIT

cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=node Default=YES State=UP
CONF

(umask 077 && head -c 128 /dev/urandom >"$home/munge.key")
munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
  --pid-file="$home/munge.pid" --seed-file="$home/munge.seed" 2>"$home/munge.log" &
sleep 1
slurmctld -D 2>"$home/slurmctld.log" &
slurmd -D -N node 2>"$home/slurmd.log" &

for _ in $(seq 30); do
  [ "$(sinfo -h -o %t 2>/dev/null)" = idle ] && ready=1 && break
  sleep 1
done
[ -n "${ready:-}" ] || { tail "$home"/*.log; exit 1; }

INRFIT_TEST_SLURM=1 .venv/bin/pytest -q -m slurm tests/runs "$@"
