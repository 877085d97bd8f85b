#!/usr/bin/env bash
# Builds the code blocks of docs/tutorial.md as a crate outside this repository, and runs it on loopback.
# Needs jq. TUTORIAL_PORT sets the server's UDP port.
set -euo pipefail

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
address=127.0.0.1:${TUTORIAL_PORT:-40917}
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$repository/target}")
export CARGO_TARGET_DIR
# As in the tests' build, so that what is compiled already can be used again.
export CARGO_PROFILE_DEV_DEBUG=false CARGO_PROFILE_DEV_LTO=off
folder=$(mktemp -d)
server=

clean_up() {
    if [[ -n $server ]]; then kill "$server" 2>/dev/null || true; fi
    rm -rf "$folder"
}
trap clean_up EXIT

fail() {
    echo "check-tutorial: $*" >&2
    exit 1
}

# Prints the tutorial's blocks in the language $1, with an empty line between them.
blocks() {
    awk -v opening="\`\`\`$1" '
        inside && /^```$/ { inside = 0 }
        inside { print }
        $0 == opening { inside = 1; if (seen++) print "" }
    ' "$repository/docs/tutorial.md"
}

# Requires the jq condition $2 of the report on the last line of the file $1.
expect() {
    [[ $(tail -n 1 "$1" | jq "$2") == true ]] || fail "$1 does not satisfy $2: $(tail -n 1 "$1")"
}

command -v jq >/dev/null || fail "jq is not installed"
cd "$folder"
mkdir -p src server/src client/src
manifest() {
    blocks "toml,$1" | sed -E "s|(\.\./)+tickmesh|$repository|"
}
# `cargo new client` adds that member.
manifest game | sed 's|^members = .*|members = ["client", "server"]|' >Cargo.toml
manifest server >server/Cargo.toml
manifest client >client/Cargo.toml
blocks rust,main >server/src/main.rs
blocks rust,client >client/src/main.rs
blocks rust >src/lib.rs
diff -u "$repository/games/market/src/lib.rs" src/lib.rs || fail "the tutorial and games/market differ"
cp "$repository/Cargo.lock" .
# These two take most of the time to optimise, and so few players do not need it.
cargo build --workspace --config=profile.dev.package.{tickmesh,server}.opt-level=0
market=$CARGO_TARGET_DIR/debug/server

verified='.verified_states > 0 and .state_mismatches == 0'
"$market" simulate --players 50 --workers 4 --ticks 600 --loss 0.05 --record market.rec --json >simulate.json
expect simulate.json ".players == 50 and .handoffs > 0 and $verified"
"$market" replay verify market.rec --workers 7 --json >replay.json
expect replay.json ".world_hash == $(tail -n 1 simulate.json | jq .world_hash)"
"$market" check-determinism

# Clients repeat their requests, so with the key in place they need not wait for the server.
"$market" keygen --key-file tickmesh.key
MARKET_SAVES=saves.txt "$market" serve --listen "$address" --players 20 --duration 120 --json >serve.json &
server=$!
"$market" loadgen --server "$address" --players 20 --duration 4 --json >loadgen.json
expect loadgen.json ".players == 20 and $verified"
for _ in {1..150}; do
    if [[ -f saves.txt && $(wc -l <saves.txt) -eq 20 ]]; then break; fi
    sleep 0.1
done
[[ $(wc -l <saves.txt) -eq 20 ]] || fail "not every player was saved"
"$market" token --server "$address" --client-id 1 | base64 --decode >token.bin
"$CARGO_TARGET_DIR/debug/client" | grep '^Playing, and [1-9]' || fail "the client did not play"
kill "$server"
wait "$server" || fail "the server failed"
server=
expect serve.json '.ticks > 0'
grep -qv ': 0 0$' saves.txt || fail "no bot gathered anything"
echo "check-tutorial: ok"
