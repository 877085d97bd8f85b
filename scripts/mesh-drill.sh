#!/usr/bin/env bash
# Three nodes in network namespaces, one of them on DPDK, with an etcd and 300 bots: a minute of play, then kill -9,
# a cut by nftables, and a drain. It needs root, and the namespaces end with it.
# With --untimed it is short, has 60 bots, and holds no figure to a limit. TICKMESH names another binary.
set -euo pipefail

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TICKMESH=$(realpath "${TICKMESH:-${CARGO_TARGET_DIR:-$repository/target}/release/tickmesh}")
export TICKMESH

fail() {
    echo "mesh-drill: $*" >&2
    tail -n 12 ./*.log >&2 2>/dev/null || true
    exit 1
}

if [[ $(readlink /proc/self/ns/net) == "${DRILL_HOST_NETWORK:-$(readlink /proc/self/ns/net)}" ]]; then
    [[ $EUID == 0 ]] || fail "run this as root"
    DRILL_HOST_NETWORK=$(readlink /proc/self/ns/net) exec unshare --net --mount "$0" "$@"
fi

case ${1:-} in
'') is_timed=true players=300 play_s=60 lease_s=8 ;;
--untimed) is_timed=false players=60 play_s=3 lease_s=5 ;;
*) fail "usage: $0 [--untimed]" ;;
esac
etcd=http://198.18.0.254:2379
declare -a nodes
runs=0

step() { printf '[%3d s] %s\n' "$SECONDS" "$*"; }
now_ms() { echo $((${EPOCHREALTIME/./} / 1000)); }
holds() { [[ $(tail -n 1 "$1" | jq "$2") == true ]] || fail "$1 does not satisfy $2: $(tail -n 1 "$1")"; }

# within WHAT FIGURE LIMIT
within() {
    step "$1: $2 (the limit is $3)"
    ! $is_timed || [[ $(jq -n "$2 <= $3") == true ]] || fail "that is over the limit"
}

eventually() {
    local end=$((SECONDS + 60))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < end)) || fail "gave up waiting for: $*"
        sleep 0.1
    done
}

status() { "$TICKMESH" top --json --admin "198.18.0.$1:40080" --admin-token-file tickmesh-admin.key | jq .status; }

# Whether, of the nodes $2 and on, each hears the others and has a range, and all have $1 players and avatars.
is_whole() {
    for node in "${@:2}"; do status "$node"; done | jq --exit-status --slurp --argjson players "$1" '
        length as $nodes | (map(.total.players) | add) == $players and all(.[].mesh;
            (.nodes | length) == $nodes and .restoring == [] and all(.nodes[]; .link != "down" and .area > 0)
            and (.nodes | map(.players) | add) == $players)'
}

slips() { for node; do status "$node"; done | jq --slurp 'map(.counters.ticks_slipped) | add'; }
longest_tick_ms() { for node; do status "$node"; done | jq --slurp 'map(.history.tick_max_ms[-30:] | max) | max'; }

lay_cables() {
    mount -t tmpfs tmpfs /run
    ip link set lo up
    ip link add hub type bridge
    ip address add 198.18.0.254/24 dev hub
    ip link set hub up
    for node in 1 2 3; do
        ip netns add "node$node"
        ip link add "cable$node" master hub up type veth peer name cable netns "node$node"
        ip -n "node$node" link add switch up type bridge
        ip -n "node$node" link set cable master switch up
        ip -n "node$node" address add "198.18.0.$node/24" dev switch
    done
}

# The first runs on a tap, at an address that its kernel does not have. As the leader, it must find the others by ARP.
start_node() {
    local network=(--listen "198.18.0.$1:40000")
    [[ $1 != 1 ]] || network=(--listen 198.18.0.101:40000 --vdev 'net_tap0,iface=game' --mbufs 16383 --workers 2)
    runs=$((runs + 1))
    : >"node$1.log"
    ip netns exec "node$1" "$TICKMESH" serve --etcd $etcd --lease $lease_s --state-dir state --node-name "node$1" \
        "${network[@]}" --admin "198.18.0.$1:40080" --workload battle --players 1000 --record "run$runs.tmrec" \
        --shed-overload false --congested-updaterate 0 --duration 600 --json >"node$1.json" 2>"node$1.log" &
    nodes[$1]=$!
    eventually grep '^serving' "node$1.log"
    # Both ends of a tap start with one MAC, and a bridge keeps for itself what is sent to the MAC of a port.
    [[ $1 != 1 ]] || ip -n node1 link set game address 02:00:00:00:00:01 master switch up
}

start_bots() {
    eventually is_whole 0 1 2 3
    : >bots.log
    "$TICKMESH" loadgen --server 198.18.0.101:40000 --players $players --duration "$1" --json >bots.json 2>bots.log &
    bots=$!
    eventually grep "$players bots playing" bots.log
    eventually is_whole $players 1 2 3
}

# $1 is a jq condition of their summary.
end_bots() {
    wait "$bots" || fail "the bots failed: $(cat bots.json)"
    holds bots.json ".players == $players and .ended == {} and .verified_states > 0 and .state_mismatches == 0 and $1"
}

play() {
    start_bots $play_s
    end_bots '.crossings > 0 and .returns == 0'
    within "$(jq .crossings bots.json) crossings; the longest gap between snapshots, in ms" "$(jq .crossing_gap_max_ms bots.json)" 150
}

kill_a_node() {
    start_bots 300
    sleep 1
    local began slipped
    began=$(now_ms) slipped=$(slips 1 2)
    kill -9 "${nodes[3]}"
    wait "${nodes[3]}" 2>/dev/null || true
    eventually is_whole $players 1 2
    within "all are back in play, in ms" $(($(now_ms) - began)) 5000
    within "ticks that the others missed" $(($(slips 1 2) - slipped)) 0
    step "their longest tick, in ms: $(longest_tick_ms 1 2)"
    start_node 3
    eventually is_whole $players 1 2 3
}

cut_a_node_off() {
    ip netns exec node2 nft 'add table inet cut; add chain inet cut in { type filter hook input priority 0; policy drop; };
        add chain inet cut out { type filter hook output priority 0; policy drop; }'
    eventually is_whole $players 1 3
    ! wait "${nodes[2]}" || fail "a node without its lease must fail"
    grep -q 'lost its lease' node2.log || fail "it did not say why it stopped"
    ip netns exec node2 nft delete table inet cut
    start_node 2
    eventually is_whole $players 1 2 3
    kill -INT "$bots"
    end_bots '.returns > 0'
}

drain_a_node() {
    start_bots 300
    kill "${nodes[1]}"
    wait "${nodes[1]}" || fail "the drain failed"
    holds node1.json '.drained and .players == 0 and .pmd == "net_tap" and .node_handoffs > 0'
    eventually is_whole $players 2 3
    kill -INT "$bots"
    end_bots '.returns == 0'
    within "the longest gap between snapshots, in ms" "$(jq .crossing_gap_max_ms bots.json)" 150
}

verify_recordings() {
    kill "${nodes[2]}" "${nodes[3]}"
    wait "${nodes[2]}" "${nodes[3]}" || fail "a node did not stop cleanly"
    # The third run was killed, so its recording has no end.
    for run in 1 2 4 5; do "$TICKMESH" replay verify "run$run.tmrec" --workers 3 >/dev/null || fail "run $run"; done
}

folder=$(mktemp -d)
# shellcheck disable=SC2046 # One process id a word.
trap 'kill -9 $(jobs -p) 2>/dev/null; wait 2>/dev/null; rm -rf "$folder"' EXIT
cd "$folder"
lay_cables
etcd --data-dir etcd --listen-client-urls $etcd --advertise-client-urls $etcd >etcd.out 2>&1 &
for node in 1 2 3; do start_node $node; done
for part in play kill_a_node cut_a_node_off drain_a_node verify_recordings; do
    step "${part//_/ }"
    $part
done
step "mesh-drill: ok"
