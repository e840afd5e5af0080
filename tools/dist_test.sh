#!/usr/bin/env bash
# Usage: [NNODES=1 NODE_RANK=0 MASTER_ADDR=127.0.0.1 PORT=29500] \
#     tools/dist_test.sh CONFIG CHECKPOINT PROCESSES [options of pcssl test]
set -euo pipefail
: "${3:?usage: dist_test.sh CONFIG CHECKPOINT PROCESSES [options]}"

exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" --node-rank="${NODE_RANK:-0}" --nproc-per-node="$3" \
    --master-addr="${MASTER_ADDR:-127.0.0.1}" --master-port="${PORT:-29500}" \
    -- "$(dirname "$0")/test.py" "$1" "$2" --launcher pytorch "${@:4}"
