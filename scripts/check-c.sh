#!/usr/bin/env bash
# Compiles, lints and runs the C example and the C tests against real servers on loopback. Needs cppcheck and jq.
# RUN_UNDER wraps each C program, as in RUN_UNDER='valgrind --quiet --error-exitcode=1 --leak-check=full'.
set -euo pipefail

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$repository"
built=$(realpath -m "${CARGO_TARGET_DIR:-target}")/debug
example=$repository/games/arena-c/example.c
tests=$repository/client/c-abi/tests
read -ra run_under <<<"${RUN_UNDER:-}"
folder=$(mktemp -d)

clean_up() {
    for job in $(jobs -p); do kill "$job" 2>/dev/null || true; done
    rm -rf "$folder"
}
trap clean_up EXIT

fail() {
    echo "check-c: $*" >&2
    exit 1
}

# Waits for the banner in the log $1, and prints the address in it.
address_in() {
    for _ in {1..600}; do
        if grep -s '^serving ' "$1" | grep -oE '127\.0\.0\.1:[0-9]+'; then return; fi
        sleep 0.1
    done
    fail "no server started: $(cat "$1")"
}

token() { "$built/tickmesh" token --server "$1" --client-id "$2" --user-data "$3" --timeout 60; }

# Stops the server with the process id $1, whose summary in $2 must show $3 players that all left cleanly.
stop() {
    kill "$1"
    wait "$1" || fail "the server failed"
    [[ $(jq ".counters | .joins == $3 and .disconnects == $3" "$2") == true ]] || fail "$2: $(cat "$2")"
}

for tool in cppcheck jq; do command -v $tool >/dev/null || fail "$tool is not installed"; done
crates=$(cargo tree --package tickmesh-arena-c --all-features --edges normal,build --prefix none)
if grep -E '^tickmesh-(pmd|dpdk-sys) ' <<<"$crates"; then fail "the C library must not depend on the crates above"; fi
# With the examples, dependencies get the features that the tests give them, and are not built twice.
cargo build --lib --bins --examples

cd "$folder"
"$built/tickmesh" keygen
serve=(serve --listen 127.0.0.1:0 --players 2 --duration 300 --shed-overload false --json)
"$built/tickmesh" "${serve[@]}" --workload field >arena.json 2>arena.log &
arena_server=$!
"$built/tickmesh" "${serve[@]}" --game market >market.json 2>market.log &
market_server=$!
"$built/examples/test_host" 2>zoo.log &
arena=$(address_in arena.log)
market=$(address_in market.log)
address_in zoo.log >/dev/null
"$built/arena-header" >arena.h

strict=(-Wall -Wextra -Werror -pedantic -Wconversion -Wshadow -g -I.)
printf '#include "%s.h"\n' arena market zoo arena >headers.c
cc -std=c99 "${strict[@]}" -Wstrict-prototypes -fsyntax-only headers.c
for standard in c++11 c++20; do c++ -std=$standard "${strict[@]}" -x c++ -fsyntax-only headers.c; done
cppcheck --quiet --error-exitcode=1 --std=c99 --enable=warning,style,performance,portability -I. "$example" "$tests"

shared=(-L"$built" -L"$built/examples" "-Wl,-rpath,$built:$built/examples")
system=(-lpthread -ldl -lm)
cc -std=c99 "${strict[@]}" "$example" "${shared[@]}" -larena -lm -o example-shared
cc -std=c99 "${strict[@]}" "$example" "$built/libarena.a" "${system[@]}" -o example-static
c++ -std=c++11 "${strict[@]}" -x c++ "$example" "${shared[@]}" -larena -o example-c++
cc -std=c99 "${strict[@]}" "$tests/zoo.c" "${shared[@]}" -ltest_games -lm -o zoo
cc -std=c99 "${strict[@]}" "$tests/two_games.c" "${shared[@]}" -larena -ltest_games -o two-shared
cc -std=c99 "${strict[@]}" "$tests/two_games.c" "$built/libarena.a" "$built/examples/libtest_games.a" \
    "${system[@]}" -o two-static

"${run_under[@]}" ./example-shared "$(token "$arena" 1 Ada)" >ada.log &
ada=$!
"${run_under[@]}" ./example-static "$(token "$arena" 2 Grace)" | tee grace.log
wait $ada || fail "the example failed: $(cat ada.log)"
for line in '^walked to ' '^saw Grace at .* with 100 health$' '^Grace: bye$'; do
    grep -q "$line" ada.log || fail "Ada did not log $line"
    grep -q "${line/Grace/Ada}" grace.log || fail "Grace did not log ${line/Grace/Ada}"
done

client=3
for program in two-shared two-static; do
    token "$arena" $client Alan >arena.token
    token "$market" $((client++)) '3 4' >market.token
    "${run_under[@]}" ./$program
done
"${run_under[@]}" ./zoo 2>zoo.err || fail "$(cat zoo.err)"

stop $arena_server arena.json 4
stop $market_server market.json 2
echo "check-c: ok"
