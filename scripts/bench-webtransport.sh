#!/usr/bin/env bash
# Plays WebTransport bots beside native ones for 20 s on loopback, and fails unless the run holds (docs/performance.md).
# Usage: bench-webtransport.sh [WEBTRANSPORT_BOTS [NATIVE_BOTS]]. TICKMESH names another binary than the release build.
set -euo pipefail
# shellcheck source=scripts/platforms/lib.sh
source "$(dirname "$0")/platforms/lib.sh"

tickmesh=$(realpath "${TICKMESH:-$target/release/tickmesh}")
browsers=${1:-200} natives=${2:-2000}
need jq:jq curl:curl
cd "$folder"

# As in `bench`, the server has the last core, and the bots the others. QUIC shares that core with the worker.
last=$(($(nproc) - 1))
taskset -c $last "$tickmesh" serve --listen 127.0.0.1:0 --webtransport --webtransport-max-sessions "$browsers" --admin 0 \
    --workload field --players $((browsers + natives)) --duration 120 --json >server.json 2>server.log &
server=$!
await_line server.log '^serving'
address=$(grep '^serving' server.log | grep -oE '127\.0\.0\.1:[0-9]+')
loadgen=(taskset -c "0-$((last > 0 ? last - 1 : 0))" "$tickmesh" loadgen --server "$address" --json)
status() { curl -fsS -H "Authorization: Bearer $(<tickmesh-admin.key)" "$(grep -oE 'http://[0-9.:]+/' server.log)api/v1/status"; }

"${loadgen[@]}" --players "$browsers" --duration 100 --webtransport >webtransport.json 2>webtransport.log &
bots=$!
await_line webtransport.log " $browsers bots playing"
"${loadgen[@]}" --players "$natives" --duration 20 >native.json 2>native.log &
native=$!
await_line native.log 'bots playing'
status >before.json
wait "$native" || fail "$(tail native.log)"
status >after.json
kill "$bots"
wait "$bots" || fail "$(tail webtransport.log)"
kill "$server"
wait "$server" || fail "$(tail server.log)"

jq --slurp --compact-output '
    def bots: {players, snapshots_delivered, ping_p50_ms, verified_states, state_mismatches, drops};
    {native: (.[0] | bots), webtransport: (.[1] | bots), ticks_shedding: (.[4].counters.ticks_shedding - .[3].counters.ticks_shedding)}
    + (.[2] | {tick_p99_ms, busy_s_per_s, max_update_age_ms, drops})' {native,webtransport,server,before,after}.json | tee run.json
expect run.json 'all(.native, .webtransport; .snapshots_delivered >= 0.99 and .verified_states > 0 and .state_mismatches == 0)
    and .tick_p99_ms <= 16.7 and .ticks_shedding == 0 and (.max_update_age_ms | numbers) <= 100' >/dev/null
echo "the run holds" >&2
