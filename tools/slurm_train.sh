#!/usr/bin/env bash
# Usage: [GPUS=8 GPUS_PER_NODE=8 CPUS_PER_TASK=5 DEVICE=cuda SRUN_ARGS=] \
#     tools/slurm_train.sh PARTITION JOB_NAME CONFIG WORK_DIR [options of pcssl train]
set -euo pipefail
: "${4:?usage: slurm_train.sh PARTITION JOB_NAME CONFIG WORK_DIR [options]}"

export SRUN_ARGS="--signal=USR1@120 ${SRUN_ARGS:-}"
exec "$(dirname "$0")/_srun.sh" "$1" "$2" train.py "$3" --work-dir "$4" "${@:5}"
