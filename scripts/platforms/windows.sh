#!/usr/bin/env bash
# Builds the C library and the server for Windows, and plays with both under wine. It also lints for Windows and macOS,
# and links two games' static libraries into one program. Name some of the steps at the end to run only those.
set -euo pipefail
# shellcheck source=scripts/platforms/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$repository"

windows=x86_64-pc-windows-gnu
macos=aarch64-apple-darwin
mingw=x86_64-w64-mingw32-
sources=$repository/tests/windows
out=$target/windows-check
strict=(-std=c99 -Wall -Wextra -Werror -pedantic -Wconversion -Wshadow -I"$out" -I"$repository/client/c-abi/tests")
export WINEPREFIX=$target/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml='

# Runs cargo's command $2, with the arguments $3..., for the target $1. If rustup lacks the target, cargo builds the
# standard library from conda-forge's sources.
cargo_for() {
    if rustup target list --installed 2>/dev/null | grep -qx "$1"; then
        cargo "$2" --target "$1" "${@:3}"
    else
        need_conda rust-source --no-deps rust=1.95.0 rust-src=1.95.0 rust-std-x86_64-unknown-linux-gnu=1.95.0
        PATH=$target/rust-source/bin:$PATH RUSTC_BOOTSTRAP=1 CARGO_TARGET_DIR=$target/cross \
            cargo "$2" -Zbuild-std --target "$1" "${@:3}"
    fi
}

built=$target/cross/$windows/debug
if rustup target list --installed 2>/dev/null | grep -qx $windows; then built=$target/$windows/debug; fi

# Runs the Windows program $1, with the arguments $2..., in the servers' folder.
run() { (cd "$folder" && wine "$out/$1" "${@:2}"); }

prepare() {
    need "${mingw}gcc:gcc-mingw-w64-x86-64-win32" wine:wine wine:wine64 jq:jq cppcheck:cppcheck
    mkdir -p "$out"
    "${mingw}gcc" -shared "$sources/process_prng.c" -ladvapi32 -o "$out/bcryptprimitives.dll"
    export WINEPATH=$out
    wineboot --init >"$folder/wine.log" 2>&1 || fail "wine does not start: $(cat "$folder/wine.log")"
    printf '#!/bin/sh\nexec wine "%s" "$@"\n' "$out/zoo-server.exe" >"$out/zoo-server"
    chmod +x "$out/zoo-server"
}

lint() {
    local crates=(--no-default-features --features 'tickmesh/etcd,tickmesh/games' --package tickmesh --package quest-server
        --package tickmesh-arena-c) library no_c=()
    # These settings keep the build scripts from compiling C, which needs Apple's SDK.
    local -x LIBSQLITE3_SYS_USE_PKG_CONFIG=1
    for library in mimalloc zstd "$(cargo metadata --format-version 1 | jq -r '.packages[] | select(.name == "ring").links')"; do
        no_c+=(--config "target.$macos.$library.rustc-link-lib=[]" --config "target.$windows.$library.rustc-link-lib=[]")
    done
    # On this target, clippy asks for a const initialiser even in a thread_local that has one.
    cargo_for $windows clippy "${crates[@]}" "${no_c[@]}" -- -D warnings -A clippy::missing_const_for_thread_local
    cargo_for $macos clippy "${crates[@]}" "${no_c[@]}" -- -D warnings
}

build_servers() {
    local program=(--package tickmesh-windows-check --features server --bin zoo-server)
    # The main thread gets the stack that Microsoft's linker would give it, which is half of MinGW's.
    cargo_for $windows rustc "${program[@]}" -- -C link-arg=-Wl,--stack,1048576
    cp "$built/zoo-server.exe" "$out"
    build_zoo
}

build_libraries() {
    local libraries=(--package tickmesh-windows-check --package tickmesh-arena-c --package tickmesh-army-hash)
    # The link-time optimisation of a release build is what makes two archives clash.
    cargo build --release "${libraries[@]}"
    # With the server's features, no crate is built twice.
    cargo_for $windows build "${libraries[@]}" --features server --lib --bin army-hash
    "$target/release/zoo-header" >"$out/zoo.h"
    "$target/release/arena-header" >"$out/arena.h"
    cp "$built"/{zoo.dll,army-hash.exe} "$out"
    cppcheck --quiet --error-exitcode=1 --std=c99 --enable=warning,style,performance,portability \
        -I"$out" -I"$repository/client/c-abi/tests" "$sources/player.c" "$sources/two_archives.c"
    "${mingw}gcc" "${strict[@]}" "$sources/player.c" "$out/zoo.dll" -static -lpthread -o "$out/player.exe"
    "${mingw}gcc" "${strict[@]}" games/arena-c/example.c "$built/arena.dll" -static -lpthread -o "$out/example.exe"
}

play_on_linux() { check_all wine "$out/player.exe"; }

link_two_archives() {
    local game
    for game in arena zoo; do
        scripts/prefix-archive.sh $game "$target/release/lib$game.a" "$folder/linux-$game.a"
        BINUTILS=$mingw scripts/prefix-archive.sh $game "$built/lib$game.a" "$folder/windows-$game.a"
    done
    cc "${strict[@]}" "$sources/two_archives.c" "$folder"/linux-{arena,zoo}.a -lpthread -ldl -lm -o "$out/two"
    "${mingw}gcc" "${strict[@]}" "$sources/two_archives.c" "$folder"/windows-{arena,zoo}.a -static -lpthread \
        -lws2_32 -lbcrypt -lntdll -luserenv -o "$out/two.exe"
    serve two "$zoo"
    "$out/two" "$(token 1)" "$(token 2)" 2>"$folder/two.out" || fail "two archives on Linux: $(cat "$folder/two.out")"
    run two.exe "$(token 3)" "$(token 4)" 2>"$folder/two.out" || fail "two archives on Windows: $(cat "$folder/two.out")"
    kill "$server"
    echo "two archives: linked and played on both systems"
}

# Requires the Windows server to fail for the arguments $2..., with the words $1.
refuses() {
    if run zoo-server.exe "${@:2}" >"$folder/refusal.log" 2>&1; then fail "${*:2} must fail"; fi
    grep -qF -- "$1" "$folder/refusal.log" || fail "${*:2} does not say $1: $(cat "$folder/refusal.log")"
}

# Wine turns SIGINT into Ctrl-C.
press_ctrl_c() {
    kill -INT "$server"
    wait "$server" || fail "the server failed: $(tail "$folder/$1.log")"
}

serve_on_windows() {
    local access=(--key-file windows.key) page public attempt
    local flags=("${access[@]}" --workers 2 --state-dir 'wörld/state' --json)
    run zoo-server.exe keygen "${access[@]}"
    serve windows "$out/zoo-server" "${flags[@]}" --admin 0 --admin-token-file windows.key --record world.tmrec
    refuses 'is in use' serve "${access[@]}" --listen "$address"
    refuses 'another server is using it' serve "${flags[@]}" --listen 127.0.0.1:0
    refuses 'only on Linux' serve "${access[@]}" --io dpdk
    refuses 'only on Linux' doctor
    run zoo-server.exe loadgen "${access[@]}" --server "$address" --players 20 --duration 2 >"$folder/windows-bots.log" 2>&1 ||
        fail "the bots failed: $(tail "$folder/windows-bots.log")"
    # One process of wine serves all sockets, so the player's company is from Linux. Otherwise its inputs come late.
    (cd "$folder" && exec "$zoo" loadgen "${access[@]}" --server "$address" --players 2 --duration 100) >/dev/null 2>&1 &
    local bots=$!
    # On a busy host some still do, and each late input is a misprediction.
    for attempt in 1 2 3 4 5; do
        run player.exe world "$(run zoo-server.exe token "${access[@]}" --server "$address" --client-id $attempt)" >"$folder/windows.out"
        [[ $(jq '.mispredictions > 0 and .mismatches == 0' "$folder/windows.out") == true ]] || break
    done
    expect windows.out '.moved >= 1 and .others >= 1 and .mispredictions == 0 and .mismatches == 0'
    page=$(grep -oE 'live page at http://[0-9.:]+' "$folder/windows.log" | cut -d ' ' -f 4)
    curl --silent --fail "$page/metrics" >"$folder/metrics" || fail "the admin server does not answer"
    grep -qE '^tickmesh_resident_memory_bytes [1-9]' "$folder/metrics" || fail "the metrics lack the memory"
    # Winsock fails the server's reads for a datagram that is too long, and for each snapshot to the bots that have gone.
    head -c 2000 /dev/zero >"/dev/udp/${address/://}"
    kill -9 "$bots"
    wait "$bots" 2>/dev/null || true
    sleep 1
    press_ctrl_c windows
    expect windows.log '.drops | .["port.oversized"] == 1 and (.["port.receive_error"] // 0) == 0' >/dev/null
    expect windows.log '.counters | .joins >= 23 and .disconnects >= 21' >/dev/null
    run zoo-server.exe replay verify world.tmrec
    (cd "$folder" && "$zoo" replay verify world.tmrec)

    # Wine keeps an access control list as a mode, in which the user's group has the user's rights.
    public=$(cd "$folder" && find windows.key world.tmrec wörld -perm /007)
    [[ -z $public ]] || fail "others may use $public"

    serve stopped "$out/zoo-server" "${flags[@]}" --resume
    (cd "$folder" && exec "$zoo" loadgen "${access[@]}" --server "$address" --players 5 --duration 60) >/dev/null 2>&1 &
    bots=$!
    await_line "$folder/stopped.log" ' 5 players'
    # A recording reaches the disk within a second.
    sleep 2
    kill -9 "$server" "$bots"
    wait "$server" "$bots" 2>/dev/null || true
    serve killed "$out/zoo-server" "${flags[@]}" --resume
    press_ctrl_c killed
    # Two of these are the bots that were killed before Ctrl-C.
    grep '^resumed .* 7 entities' "$folder/killed.log" || fail "the players are lost: $(cat "$folder/killed.log")"
}

compare_hashes() {
    local simulate=(simulate --players 20 --workers 2 --ticks 300 --loss 0.05 --json) linux_hash windows_hash
    linux_hash=$("$target/release/army-hash")
    windows_hash=$(run army-hash.exe)
    [[ $linux_hash == "$windows_hash" ]] || fail "army ends with $linux_hash on Linux, and $windows_hash on Windows"
    echo "army after 1,200 ticks, on both systems: $windows_hash"
    "$zoo" "${simulate[@]}" >"$folder/simulate-linux.out" 2>"$folder/simulate.log"
    run zoo-server.exe "${simulate[@]}" >"$folder/simulate.out" 2>&1
    expect simulate.out "(.world_hash | length == 16) and .world_hash == $(jq .world_hash "$folder/simulate-linux.out")" >/dev/null
}

[[ $# -gt 0 ]] || set -- lint build_servers build_libraries play_on_linux link_two_archives serve_on_windows compare_hashes
[[ $* == lint ]] || set -- prepare "$@"
for step; do
    echo "[$SECONDS s] $step" >&2
    "$step"
done
echo "[$SECONDS s] check-windows: ok"
