#!/usr/bin/env bash
# Usage: [NNODES=1 NODE_RANK=0 MASTER_ADDR=127.0.0.1 PORT=29500 MAX_RESTARTS=3] \
#     tools/dist_train.sh CONFIG PROCESSES [options of pcssl train]
set -euo pipefail
: "${2:?usage: dist_train.sh CONFIG PROCESSES [options]}"

# torchrun passes these signals on, and gives the ranks that many seconds to save.
export PET_SIGNALS_TO_HANDLE=${PET_SIGNALS_TO_HANDLE:-SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1,SIGUSR2}
export PET_SHUTDOWN_TIMEOUT=${PET_SHUTDOWN_TIMEOUT:-120}
exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" --node-rank="${NODE_RANK:-0}" --nproc-per-node="$2" \
    --master-addr="${MASTER_ADDR:-127.0.0.1}" --master-port="${PORT:-29500}" \
    --max-restarts="${MAX_RESTARTS:-3}" \
    -- "$(dirname "$0")/train.py" "$1" --launcher pytorch "${@:3}"
