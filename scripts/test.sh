#!/usr/bin/env bash
# Sets up an environment if need be, then runs the tests. Arguments go to pytest.
set -euo pipefail
EXTRAS=dev && . "$(dirname "$0")/setup.sh"
cd "$root"
# Tests start hundreds of processes, and each would compile the package anew where Python is told to write no bytecode.
"$python" -m compileall -q sweeper
exec "$python" -m pytest --numprocesses 2 --dist loadfile "$@"
