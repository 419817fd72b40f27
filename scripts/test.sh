#!/usr/bin/env bash
# Sets up an environment if need be, then runs the tests. Arguments go to pytest.
set -euo pipefail
EXTRAS=dev && . "$(dirname "$0")/setup.sh"
cd "$root"
exec "$python" -m pytest --numprocesses 2 --dist loadfile "$@"
