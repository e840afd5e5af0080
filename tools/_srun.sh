#!/usr/bin/env bash
# Usage: _srun.sh PARTITION JOB_NAME SCRIPT [arguments]. The part that both Slurm scripts share.
set -euo pipefail
GPUS=${GPUS:-8}
GPUS_PER_NODE=${GPUS_PER_NODE:-$((GPUS < 8 ? GPUS : 8))}
CPUS_PER_TASK=${CPUS_PER_TASK:-5}
GRES=--gres=gpu:$GPUS_PER_NODE
if [ "${DEVICE:-cuda}" = cpu ]; then
    GRES=
    export CUDA_VISIBLE_DEVICES=
fi
if [ -n "${PORT:-}" ]; then export MASTER_PORT=$PORT; fi
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$CPUS_PER_TASK}

# shellcheck disable=SC2086  # GRES and SRUN_ARGS hold any number of options
exec srun --partition="$1" --job-name="$2" $GRES \
    --ntasks="$GPUS" --ntasks-per-node="$GPUS_PER_NODE" --cpus-per-task="$CPUS_PER_TASK" \
    --kill-on-bad-exit=1 ${SRUN_ARGS:-} \
    "${PYTHON:-python}" -u "$(dirname "$0")/$3" "${@:4}" --launcher slurm
