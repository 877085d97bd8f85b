#!/usr/bin/env bash
# Starts the browser demo with a few bots, lints its page, and plays it by keyboard in Chromium.
set -euo pipefail
# shellcheck source=scripts/platforms/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$repository"

need chromium:chromium
[[ -n ${TICKMESH:-} ]] || { scripts/setup.sh && cargo build --workspace --bin tickmesh; }
mkfifo "$folder/link"
TICKMESH=${TICKMESH:-$target/debug/tickmesh} BOTS=${BOTS:-100} WORKERS=2 scripts/demo-browser.sh >"$folder/link" &
demo=$!
# The demo ends its own processes, which it could not after the kill -9 of clean_up.
trap 'kill "$demo" 2>/dev/null && wait "$demo" || true; clean_up' EXIT
link=$(grep -m 1 -oE 'http://[0-9.:]+/' "$folder/link") || fail "the demo has not started"

cd games/quest-web
npm run --silent lint
timeout 300 node dist/test/play.js "$link" "$(command -v chromium)" >"$folder/demo.out"
cat "$folder/demo.out"
bytes=$(gzip -9 <client/dist/client.wasm | wc -c)
((bytes < 1000000)) || fail "the WebAssembly takes $bytes bytes compressed, and the limit is 1 MB"
echo "the demo: ok, with $bytes bytes of WebAssembly compressed"
