#!/usr/bin/env bash
# Serves quest to a browser on loopback, among bots, for an hour or until Ctrl-C. It prints the link.
# BOTS and WORKERS change those numbers, PORT the page's port, and TICKMESH names another binary than the release build.
set -euo pipefail
# shellcheck source=scripts/platforms/lib.sh
source "$(dirname "$0")/platforms/lib.sh"
cd "$repository"

seconds=3600 page=$repository/games/quest-web
tickmesh=$(realpath -m "${TICKMESH:-$target/release/tickmesh}")
need npm:npm
[[ -n ${TICKMESH:-} ]] || { scripts/setup.sh && cargo build --release --bin tickmesh; }
(use_wasm_toolchain && "$tickmesh" --game quest bindings typescript --out "$page/client") >&2
(cd "$page" && npm install --silent --no-audit --no-fund --prefer-offline && npm run --silent build) >&2

cd "$folder"
# A world for 60 has 16 villages, so that the bots are a crowd.
"$tickmesh" --game quest serve --listen 127.0.0.1:0 --webtransport --admin 0 --workers "${WORKERS:-4}" --players 60 \
    --set npcs=600 --set logout_s=0 --duration $seconds >server.log 2>&1 &
server=$!
await_line server.log '^(serving|error)'
address=$(grep '^serving' server.log | grep -oE '127\.0\.0\.1:[0-9]+') || fail "$(tail server.log)"
admin=$(grep -oE 'http://[0-9.:]+/' server.log)
"$tickmesh" --game quest loadgen --server "$address" --players "${BOTS:-1000}" --duration $seconds >bots.log 2>&1 &
await_line bots.log 'bots playing|^error'
! grep '^error' bots.log >&2 || fail "the bots cannot play"
node "$page/dist/server/main.js" "$tickmesh" "$address" "$admin" "${PORT:-0}" >page.log 2>&1 &
await_line page.log .
grep -q '^http' page.log || fail "$(cat page.log)"
echo "quest is at $(head -n 1 page.log) until you press Ctrl-C"
wait "$server" || fail "the server failed: $(tail server.log)"
