#!/usr/bin/env bash
# Usage: [GPUS=8 GPUS_PER_NODE=8 CPUS_PER_TASK=5 DEVICE=cuda SRUN_ARGS=] \
#     tools/slurm_test.sh PARTITION JOB_NAME CONFIG CHECKPOINT [options of pcssl test]
set -euo pipefail
: "${4:?usage: slurm_test.sh PARTITION JOB_NAME CONFIG CHECKPOINT [options]}"

exec "$(dirname "$0")/_srun.sh" "$1" "$2" test.py "${@:3}"
