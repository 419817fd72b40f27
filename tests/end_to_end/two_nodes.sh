#!/usr/bin/env bash
# Usage: two_nodes.sh TEMP PROJECT, inside a new network namespace. Starts a Ray head that keeps
# running. TEMP/node.sh then starts a further node, to which the folder PROJECT looks empty.
set -eu
export GLOO_SOCKET_IFNAME=lo
cat >"$1/node.sh" <<END
mount -t tmpfs none "$2" && cd / && exec ray start --block --address 127.0.0.2:6379 --node-ip-address 127.0.0.\$1 \
  --temp-dir "$1/n\$1" --num-cpus 4 --num-gpus 2 --object-store-memory 100000000 \
  --resources '{"accelerator_type:large": 1}' \
  --min-worker-port 2\${1}000 --max-worker-port 2\${1}999 --dashboard-agent-listen-port 0
END
cd /
exec ray start --block --head --node-ip-address 127.0.0.2 --port 6379 --temp-dir "$1/head" --dashboard-host 127.0.0.1 \
  --num-cpus 4 --num-gpus 2 --object-store-memory 100000000 --disable-usage-stats --resources '{"accelerator_type:small": 1}'
