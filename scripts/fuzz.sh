#!/usr/bin/env bash
# Fuzzes parsers with libFuzzer, one on each core. Usage: scripts/fuzz.sh [SECONDS_EACH [TARGET...]]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

seconds=${1:-180}
work=${CARGO_TARGET_DIR:-target}/fuzz
fuzzer=$work/$(rustc --print host-tuple)/release/parsers

cargo fuzz --version >/dev/null 2>&1 || cargo install --locked cargo-fuzz
# The parsers are safe Rust, so no sanitizer is needed, nor a nightly compiler. Overflow checks are on.
CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_DEBUG=false \
    cargo fuzz build --sanitizer none --codegen-units 16 --features libfuzzer --target-dir "$work" parsers
read -ra targets <<<"${*:2}"
[ "${#targets[@]}" -gt 0 ] || read -ra targets <<<"$("$fuzzer" 2>/dev/null || true)"

fuzz() {
    local corpus=$work/corpus/$1 log=$work/$1.log
    mkdir -p "$corpus"
    if TICKMESH_FUZZ=$1 TICKMESH_CORPUS=$corpus "$fuzzer" -max_total_time="$seconds" -timeout=20 -max_len=16384 \
        -artifact_prefix="$work/$1-" "$corpus" >"$log" 2>&1; then
        echo "$1: $(tail -n 1 "$log")"
    else
        echo "$1: failed, see $log. Its input is in $work" >&2
        return 1
    fi
}
export -f fuzz
export work fuzzer seconds
# shellcheck disable=SC2016 # The inner shell expands it.
printf '%s\n' "${targets[@]}" | xargs --max-procs "$(nproc)" --max-args 1 bash -c 'fuzz "$0"'
