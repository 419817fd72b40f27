#!/usr/bin/env bash
# Sets up an environment if need be, then launches a sweep: scripts/run.sh ablation=heads
set -euo pipefail
EXTRAS="" && . "$(dirname "$0")/setup.sh"
exec "$python" -m sweeper.launch "$@"
