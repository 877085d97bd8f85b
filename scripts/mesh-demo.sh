#!/usr/bin/env bash
# Three nodes, an etcd and 300 bots on loopback, for a minute. One node is killed, and later started again.
# It uses the TCP ports from 40079 and the UDP ports from 40001. TICKMESH names another binary than the release build.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
tickmesh=$(realpath "${TICKMESH:-${CARGO_TARGET_DIR:-target}/release/tickmesh}")
etcd=http://127.0.0.1:40079 peers=http://127.0.0.1:40089
folder=$(mktemp -d)
# shellcheck disable=SC2046 # One process id a word.
trap 'kill -9 $(jobs -p) 2>/dev/null; wait 2>/dev/null; rm -rf "$folder"' EXIT
cd "$folder"

say() { printf '\n== %s\n' "$*"; }

# Starts the node of this number, and leaves its process id in $node.
start_node() {
    : >"node-$1.log"
    "$tickmesh" serve --etcd $etcd --state-dir state --node-name "node-$1" --listen "127.0.0.1:4000$1" --admin "4008$1" \
        --workload battle --players 1000 >"node-$1.log" 2>&1 &
    node=$!
    for _ in {1..400}; do
        ! grep -q '^serving' "node-$1.log" || return 0
        kill -0 $node 2>/dev/null || break
        sleep 0.1
    done
    tail "node-$1.log" etcd.log >&2
    exit 1
}

etcd --data-dir etcd --listen-client-urls $etcd --advertise-client-urls $etcd --listen-peer-urls $peers \
    --initial-advertise-peer-urls $peers --initial-cluster default=$peers >etcd.log 2>&1 &
for number in 1 2 3; do start_node $number; done
link=http://127.0.0.1:40081/
if [[ -t 1 ]]; then link+="#token=$(<tickmesh-admin.key)"; else link+=", with the token in $folder/tickmesh-admin.key"; fi
say "three nodes share one world: the live page is $link"
tail -n +1 -f node-1.log > >(grep --line-buffered '^mesh') &
"$tickmesh" loadgen --server 127.0.0.1:40001 --players 300 --duration 60 2> >(awk 'NR % 3 == 1 { print; fflush() }') &
bots=$!
sleep 15
say "kill -9 of node-3: once its lease has run out, its players are back"
kill -9 "$node"
sleep 20
say "node-3 starts again, and takes a share"
start_node 3
wait "$bots"
