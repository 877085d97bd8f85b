# Puts one binding's test program through real servers on loopback. The other scripts here source it.
# shellcheck shell=bash
#
# The program plays the zoo (tests/zoo) with `audit` on. It is run as `PROGRAM MODE TOKEN`, ends within 90 s, prints
# one JSON object as its last line, and exits with 0. TOKEN is in base64.
#
# world   Holds speed 1 until it has moved a metre and sees another visitor. Then sends the bundle below, and waits for
#         both answers. It checks that the first is what it sent. Prints: moved (metres), others, read (the second
#         answer's text), events (how many said "roar"), mispredictions, mismatches.
# mesh    Holds speed 0. Prints the line `playing` once it plays, and `crossed` once `crossings` is 1. Once `returns` is 1 and it plays
#         again, sends Read("back") and waits for an answer. Prints: crossings, returns, mismatches.
# room    Connects to a room. Holds speed 1 and -1 in turn, for 100 ms each, until tick 240 is confirmed. Prints: hash
#         (that tick's, as 16 hex digits), messages (how many were Tick), events, others (the most at once), rollbacks.
# refused Connects, and waits for the end. Prints: error (the text that the binding gives).
#
# The bundle: bytes [-128, 127], wide -9007199254740993, group 7, yaw a quarter turn, place (1.25, -2.5, 10),
# grid [[1, 2, 3], [4, 5, 65535]], feeds [Hay(9), none, Default "abc"], tags ["a", "é"], notes ["", "<b>ü</b>"], last true.

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
target=$(realpath -m "${CARGO_TARGET_DIR:-$repository/target}")
folder=$(mktemp -d)
# A script may add flags for every server, and may set ZOO to another build of it.
serve_flags=()
zoo=${ZOO:-$target/debug/examples/zoo}

clean_up() {
    for job in $(jobs -p); do kill -9 "$job" 2>/dev/null || true; done
    wait 2>/dev/null
    rm -rf "$folder"
}
trap clean_up EXIT

fail() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

# Installs those Debian packages whose command is missing. Each argument is COMMAND:PACKAGE.
need() {
    local missing=() as_root=()
    for pair; do command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}"); done
    [[ ${#missing[@]} -gt 0 ]] || return 0
    echo "installing ${missing[*]}" >&2
    [[ $(id -u) -eq 0 ]] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# Installs conda-forge's packages $2... in the folder target/$1, unless they are there.
need_conda() {
    [[ ! -e $target/$1/installed ]] || return 0
    command -v micromamba >/dev/null || fail "install ${*:2}, or micromamba for this script to do it"
    micromamba create --quiet --yes --prefix "$target/$1" --channel conda-forge "${@:2}" >&2
    touch "$target/$1/installed"
}

build_zoo() {
    need jq:jq curl:curl etcd:etcd-server
    [[ -n ${ZOO:-} ]] || (cd "$repository" && scripts/setup.sh && cargo build --example zoo)
}

# Waits until the file $1 has a line that matches $2.
await_line() {
    for _ in {1..900}; do
        if grep -qsE "$2" "$1"; then return; fi
        sleep 0.1
    done
    fail "$1 does not say $2: $(tail "$1")"
}

# Starts the server program $2 under the name $1, with the flags $3... Sets $server and $address.
serve() {
    (cd "$folder" && exec "$2" serve --listen 127.0.0.1:0 --duration 300 --shed-overload false "${serve_flags[@]}" "${@:3}") \
        >"$folder/$1.log" 2>&1 &
    server=$!
    await_line "$folder/$1.log" '^serving '
    address=$(grep '^serving ' "$folder/$1.log" | grep -oE '127\.0\.0\.1:[0-9]+' | head -n 1)
}

# Prints a token for $address and the client $1, with the flags $2...
token() { (cd "$folder" && "$zoo" token --server "$address" --timeout 20 --client-id "$@"); }

# Requires the jq condition $2 of the last line of the file $1.
expect() {
    [[ $(tail -n 1 "$folder/$1" | jq "$2" 2>&1) == true ]] || fail "$1 does not satisfy $2: $(tail "$folder/$1")"
    echo "$1: $(tail -n 1 "$folder/$1" | cut -c 1-200)"
}

# Each of these takes the test program and its first arguments.

check_world() {
    serve world "$zoo"
    (cd "$folder" && exec "$zoo" loadgen --server "$address" --players 2 --duration 100) >"$folder/bots.log" 2>&1 &
    local bots=$! read='Bundle(Bundle { small: (), bytes: [-128, 127], wide: -9007199254740993, group: Group(7), '
    "$@" world "$(token 1)" >"$folder/world.out" || fail "world: $(cat "$folder/world.out")"
    expect world.out ".moved >= 1 and .others >= 1 and .events > 0 and .mispredictions == 0 and .mismatches == 0
        and (.read | startswith(\"$read\") and contains(\"[4, 5, 65535]\") and contains(\"Some(Hay(9)), None\")
        and endswith(\"tags: [\\\"a\\\", \\\"é\\\"], notes: [\\\"\\\", \\\"<b>ü</b>\\\"], last: true })\"))"
    "$@" refused "not a token" >"$folder/token.out" || fail "token: $(cat "$folder/token.out")"
    expect token.out '.error | contains("not a connect token")'
    kill "$bots" "$server"
    wait "$server" || fail "the server failed: $(tail "$folder/world.log")"
    "$@" refused "$(cd "$folder" && "$zoo" token --server "$address" --timeout 2)" >"$folder/gone.out" ||
        fail "gone: $(cat "$folder/gone.out")"
    expect gone.out ".error | contains(\"$address\")"
}

# The client's node drains, and then the node that it has crossed to is killed.
check_mesh() {
    local port=$((20000 + RANDOM % 10000)) nodes=() name client
    local url=http://127.0.0.1:$port peers=http://127.0.0.1:$((port + 1))
    etcd --data-dir "$folder/etcd" --listen-client-urls "$url" --advertise-client-urls "$url" --listen-peer-urls "$peers" \
        --initial-advertise-peer-urls "$peers" --initial-cluster "default=$peers" >"$folder/etcd.log" 2>&1 &
    local etcd=$! flags=(--etcd "$url" --state-dir state --admin 0)
    serve first "$zoo" "${flags[@]}"
    "$@" mesh "$(token 1)" >"$folder/mesh.out" &
    client=$!
    await_line "$folder/mesh.out" '^playing'
    local first=$server
    for name in 0 1; do
        serve "node-$name" "$zoo" "${flags[@]}"
        nodes+=("$server")
    done
    await_line "$folder/first.log" 'shared among 3'
    kill "$first"
    wait "$first" || fail "the drain failed: $(tail "$folder/first.log")"
    await_line "$folder/mesh.out" '^crossed'
    await_line "$folder/node-0.log" 'has been restored'
    # The client needs a failover token from its new node.
    sleep 2
    for name in 0 1; do
        url=$(grep -oE 'live page at http://[0-9.:]+' "$folder/node-$name.log" | cut -d ' ' -f 4)
        if curl --silent --fail --output /dev/null --header "Authorization: Bearer $(<"$folder/tickmesh-admin.key")" \
            "$url/api/v1/clients/1"; then
            kill -9 "${nodes[name]}"
            break
        fi
    done
    wait "$client" 2>/dev/null || fail "mesh: $(cat "$folder/mesh.out")"
    expect mesh.out '.crossings >= 1 and .returns >= 1 and .mismatches == 0'
    kill -9 "${nodes[@]}" "$etcd" 2>/dev/null || true
    wait "${nodes[@]}" "$etcd" 2>/dev/null || true
}

# Two of the programs play each kind of room, and the server's referee judges their hashes.
check_rooms() {
    local mode other
    for mode in lockstep rollback; do
        serve "$mode" "$zoo" --mode "$mode" --referee true --json --input-delay "$([[ $mode == rollback ]] && echo 0 || echo 4)"
        "$@" room "$(token 1 --room 1 --user-data herald)" >"$folder/$mode-1.out" &
        other=$!
        "$@" room "$(token 2 --room 1 --user-data herald)" >"$folder/$mode-2.out" || fail "$(cat "$folder/$mode-2.out")"
        wait "$other" || fail "$(cat "$folder/$mode-1.out")"
        expect "$mode-1.out" ".hash == $(tail -n 1 "$folder/$mode-2.out" | jq .hash) and (.hash | length == 16) and .messages >= 3
            and .events > 0 and .others >= 1 and (.rollbacks > 0) == (\"$mode\" == \"rollback\")"
        kill "$server"
        wait "$server" || fail "the server failed: $(tail "$folder/$mode.log")"
        expect "$mode.log" '.counters | .hashes_compared > 0 and .desyncs == 0' >/dev/null
    done
}

check_all() {
    check_world "$@"
    check_rooms "$@"
    check_mesh "$@"
}

# Prints the blocks of the page docs/$1 in the language $2, with an empty line between them.
blocks() {
    awk -v opening="\`\`\`$2" '
        inside && /^```$/ { inside = 0 }
        inside { print }
        $0 == opening { inside = 1; if (seen++) print "" }
    ' "$repository/docs/$1"
}

# Builds the tutorial's game and server in $folder/market, outside this repository. Sets $market to the server.
build_tutorial() {
    mkdir -p "$folder"/market/{src,server/src}
    cd "$folder/market" || exit
    blocks tutorial.md toml,game | sed -E "s|(\.\./)+tickmesh|$repository|" >Cargo.toml
    blocks tutorial.md toml,server | sed -E "s|(\.\./)+tickmesh|$repository|" >server/Cargo.toml
    blocks tutorial.md rust >src/lib.rs
    blocks tutorial.md rust,main >server/src/main.rs
    cp "$repository/Cargo.lock" .
    # As in the tests' build, so that what is compiled already can be used again.
    CARGO_TARGET_DIR=$target CARGO_PROFILE_DEV_DEBUG=false CARGO_PROFILE_DEV_LTO=off \
        cargo build --features tickmesh/webtransport
    market=$target/debug/server
}

# Starts that server with bots. Sets $market_token.
serve_tutorial() {
    serve market "$market" --players 10
    (cd "$folder" && exec "$market" loadgen --server "$address" --players 10 --duration 100) >"$folder/traders.log" 2>&1 &
    market_token=$(cd "$folder" && "$market" token --server "$address")
    export market_token
}

# Puts a Rust that can build WebAssembly first in the PATH.
use_wasm_toolchain() {
    need clang:clang
    ! rustup target list --installed 2>/dev/null | grep -qx wasm32-unknown-unknown || return 0
    need_conda wasm-toolchain --no-deps rust=1.96.0 rust-std-{wasm32-unknown-unknown,x86_64-unknown-linux-gnu}=1.96.0
    export PATH=$target/wasm-toolchain/bin:$PATH
}

# Writes the package of the bundled game $1 in the language $2 to the folder $3, without its library.
write_sources() {
    (cd "$repository" && cargo run --quiet --example bundled -- "$1" "$2" --out "$3" --no-library) >&2
}
