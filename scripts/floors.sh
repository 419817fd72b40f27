#!/usr/bin/env bash
# Runs the tests with the oldest supported torch, transformers, NumPy and pandas. Arguments go to pytest.
# FLOORS names the environment, which is made if it is missing. One that already has torch 2.4 saves a large download.
set -euo pipefail
cd "$(dirname "$0")/.."
python="${FLOORS:-.venv/floors}/bin/python"
[ -x "$python" ] || "${PYTHON:-python3}" -m venv "${FLOORS:-.venv/floors}"
# Every other library stays at its tested release, or pip would search for minutes.
others=$(mktemp)
grep -viE '^(accelerate|huggingface.hub|numpy|pandas|sentence-transformers|tokenizers|torch|transformers)==' constraints.txt >"$others"
"$python" -m pip install --quiet --constraint scripts/floors.txt --constraint "$others" --editable '.[test]'
rm "$others"
exec "$python" -m pytest "$@"
