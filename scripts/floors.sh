#!/usr/bin/env bash
# Runs the tests with the oldest supported torch, transformers, NumPy and pandas. Arguments go to pytest.
# FLOORS names the environment, which is made if it is missing. One that already has torch 2.4 saves a large download.
set -euo pipefail
cd "$(dirname "$0")/.."
python="${FLOORS:-.venv/floors}/bin/python"
[ -x "$python" ] || "${PYTHON:-python3}" -m venv "${FLOORS:-.venv/floors}"
"$python" -m pip install --quiet --constraint scripts/floors.txt --editable '.[test]'
exec "$python" -m pytest "$@"
