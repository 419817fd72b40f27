# Sourced by run.sh and test.sh: makes .venv if it is missing or out of date. Usage: . setup.sh with EXTRAS set.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python="$root/.venv/bin/python"
stamp="$root/.venv/installed${EXTRAS:+-$EXTRAS}"
wanted=$(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)
if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
  echo "Setting up $root/.venv; this takes a few minutes, once." >&2
  base=${PYTHON:-$(command -v python3 || command -v python)}
  "$base" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sweeper needs Python 3.11 or later; name one with PYTHON=…")'
  [ -x "$python" ] || "$base" -m venv "$root/.venv"
  "$python" -m pip install --quiet --constraint "$root/constraints.txt" --editable "$root${EXTRAS:+[$EXTRAS]}" >&2
  echo "$wanted" >"$stamp"
fi
