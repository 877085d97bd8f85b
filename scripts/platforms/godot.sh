#!/usr/bin/env bash
# Lints the Godot extension, and plays its example and its tests headless against real servers on loopback.
# With `lint`, it only lints, and needs no Godot. It uses $GODOT or a `godot` on PATH, or else unpacks Debian's.
set -euo pipefail
# shellcheck source=scripts/platforms/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

sources=$repository/client/godot
tools=$target/godot

cargo_godot() { (cd "$sources" && CARGO_TARGET_DIR=$tools/build cargo "$@"); }

lint() {
    if [[ ! -x $tools/venv/bin/gdlint ]]; then
        python3 -m venv "$tools/venv" || fail "gdlint needs Python's venv: install python3-venv"
        "$tools/venv/bin/pip" install --quiet --disable-pip-version-check gdtoolkit==4.5.0
    fi
    (cd "$sources" && "$tools/venv/bin/gdlint" example tests)
    local printed
    printed=$(for language in rust ini gdscript; do blocks godot.md $language; done)
    if grep -vxFf <(cat "$sources"/example/{extension/src/lib.rs,project/arena.gd*}) <<<"$printed"; then
        fail "docs/godot.md has the lines above, and the example does not"
    fi
    cargo_godot fmt --check --package tickmesh-godot --package arena-godot --package zoo-godot
    cargo_godot clippy --locked --workspace -- -D warnings
}

# Only Debian unstable has Godot 4.6. apt gets a state of its own, so that the system's packages stay as they are.
unpack_godot() {
    local apt=$folder/apt keyring=/usr/share/keyrings/debian-archive-keyring.gpg mirror archive
    mirror=$(apt-get update --print-uris | sed -n "s|^'\([^']*/debian\)/dists/.*|\1|p" | sed -n 1p) || true
    [[ -n $mirror && -e $keyring ]] ||
        fail "this is not Debian: install Godot 4.6 or later, and put it on PATH as godot or name it in GODOT"
    echo "unpacking Godot in $tools/root" >&2
    mkdir -p "$apt"/{lists/partial,archives/partial,none}
    touch "$apt/status"
    echo "deb [signed-by=$keyring] $mirror sid main" >"$apt/sources.list"
    local options=(-qq -o Dir::Etc::SourceList="$apt/sources.list" -o Dir::Etc::SourceParts="$apt/none"
        -o Dir::State::Lists="$apt/lists" -o Dir::State::Status="$apt/status" -o Dir::Cache="$apt"
        -o APT::Sandbox::User="$(id -un)")
    apt-get "${options[@]}" update --error-on=any >&2
    apt-get "${options[@]}" install --yes --download-only --no-install-recommends godot >&2
    for archive in "$apt"/archives/*.deb; do dpkg-deb --extract "$archive" "$tools/root"; done
    # It runs on its own release's C library.
    cat >"$tools/godot" <<'SCRIPT'
#!/bin/sh
usr=$(dirname "$0")/root/usr
libraries=$usr/lib/$(uname -m)-linux-gnu
exec "$libraries"/ld-linux-*.so.? --library-path "$libraries:$libraries/pulseaudio" "$usr/bin/godot" "$@"
SCRIPT
    chmod +x "$tools/godot"
}

# Runs Godot headless. A script's error does not change Godot's exit status, so this looks for one in the log.
run_godot() {
    local log status=0
    log=$(mktemp --tmpdir="$folder")
    XDG_DATA_HOME=$folder XDG_CONFIG_HOME=$folder XDG_CACHE_HOME=$folder \
        timeout 90 "$godot" --headless --no-header --max-fps 60 "$@" 2>"$log" || status=$?
    if [[ $status -ne 0 ]] || grep -q 'SCRIPT ERROR' "$log"; then
        echo "Godot ended with $status: $(tail -n 40 "$log")" >&2
        return 1
    fi
}

# Copies the project $1 to $folder/$2, and gives it the library of that name.
copy_project() {
    cp -r "$sources/$1" "$folder/$2"
    install -D -t "$folder/$2/bin" "$tools/build/debug/lib$2_godot.so"
}

zoo_script() { run_godot --path "$folder/zoo" --script "$1" -- "${@:2}"; }

node_test() {
    zoo_script node.gd "$@" >/dev/null || fail "node.gd: $1"
    echo "node.gd: $1"
}

check_node() {
    serve node "$zoo" --json
    node_test values "$(token 1)"
    node_test settings "$(token 2)" "$(token 3)"
    node_test life_cycle "$(token 4)" "$(token 5)" "$(token 6)"
    hasty_token() { (cd "$folder" && "$zoo" token --server "$address" --timeout 3 --client-id "$1"); }
    node_test long_load "$(hasty_token 7)" "$(hasty_token 8)"
    kill "$server"
    wait "$server" || fail "the server failed: $(tail "$folder/node.log")"
    # All have said goodbye, but for the one that was not kept alive.
    expect node.log '.counters | .joins == 8 and .disconnects == 7' >/dev/null

    serve node-room "$zoo" --mode lockstep
    node_test room_leave "$(token 1 --room 1)" "$(token 2 --room 1)"
    node_test panic_in_load "$(token 3 --room 2)" "$(token 4 --room 2)"
    kill "$server"
}

check_example() {
    local tickmesh=${TICKMESH:-$target/debug/tickmesh}
    [[ -n ${TICKMESH:-} ]] || (cd "$repository" && cargo build --bin tickmesh --example zoo)
    serve arena "$tickmesh" --workload arena --players 8
    arena_token() { zoo=$tickmesh token "$@"; }
    play() {
        run_godot --path "$folder/arena" --script "$sources/tests/example.gd" -- "$(arena_token "$1" --user-data "$2")"
    }
    # Even ids are one team, so nobody dies.
    play 2 Grace >"$folder/grace.out" &
    local grace=$!
    play 4 Ada >"$folder/ada.out" || fail "the example: $(cat "$folder/ada.out")"
    wait "$grace" || fail "the example: $(cat "$folder/grace.out")"
    for player in ada grace; do
        expect $player.out '.walls > 0 and .verified_states > 0 and .state_mismatches == 0'
    done
    node_test wrong_game "$(arena_token 6)"
    kill "$server"
}

[[ $# -eq 0 || $* == lint ]] || fail "usage: $0 [lint]"
lint
[[ $# -eq 0 ]] || exit 0

if ! godot=$(command -v "${GODOT:-godot}"); then
    [[ -z ${GODOT:-} ]] || fail "GODOT is $GODOT, which is not a program"
    godot=$tools/godot
    [[ -x $godot ]] || unpack_godot
fi
"$godot" --version
cargo_godot build --locked --workspace
build_zoo
copy_project example/project arena
copy_project tests/project zoo
check_example
check_node
check_all zoo_script zoo.gd
echo "godot.sh: ok"
