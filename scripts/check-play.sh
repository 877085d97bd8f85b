#!/usr/bin/env bash
# Plays the arena client in a real window under Xvfb, with real key and mouse events: on its listen server, on a
# real server, and from that server's recording. Then plays quest on its listen server.
# Needs xvfb, xdotool, jq and Mesa.
set -euo pipefail
cd "$(dirname "$0")/.."

# With the examples, dependencies get the features that the tests give them, and are not built twice.
cargo build --quiet --lib --bins --examples
binaries=$(realpath "${CARGO_TARGET_DIR:-target}/debug")
work=$(mktemp -d)
started=()
finish() {
    kill "${started[@]}" 2>/dev/null || true
    wait
    rm -rf "$work"
}
trap finish EXIT
cd "$work"

fail() {
    echo "check-play: not true: $1" >&2
    tail -n 20 ./*.log ./*.json >&2 || true
    exit 1
}

# eventually WHAT COMMAND...: software rendering on a busy machine is slow, so nothing here counts on a time.
eventually() {
    local what=$1 deadline=$((SECONDS + 60))
    shift
    until "$@"; do
        [ "$SECONDS" -lt "$deadline" ] || fail "$what"
        sleep 0.1
    done
}

logs() { eventually "the client logs '$1'" grep -qF -- "$1" play.log; }

press() {
    xdotool key "$1"
    logs "$2"
}

# clicks X Y TEXT: clicks there, and says whether the client has logged TEXT.
clicks() { xdotool mousemove "$1" "$2" click 1 && grep -qF -- "$3" play.log; }

# Whether the screen has at least so many pixels of a colour. Xvfb keeps it in a file, as 32-bit words.
shows() { [ "$(od -An -v -tx4 -w4 Xvfb_screen0 | grep -c "$1\$")" -ge "$2" ]; }
lacks() { ! shows "$@"; }

play() {
    : >play.log
    timeout 200 "$binaries/$game-play" --json "$@" >play.json 2>>play.log &
    client=$!
    started+=("$client")
    logs "In the game"
    xdotool search --name "tickmesh $game" windowfocus --sync mousemove 900 360
}

# leave CONDITION...: each is a jq test of the client's summary.
leave() {
    xdotool key Escape
    wait "$client" || fail "the client exits with 0"
    for condition; do jq --exit-status "$condition" play.json >/dev/null || fail "$condition"; done
    cat play.json
}

enter() {
    xdotool key Return type "$1"
    xdotool key Return
    logs "$2"
}

chat() { enter "$2" "$1: $2"; }

Xvfb -displayfd 3 -screen 0 1280x720x24 -fbdir . -nolisten tcp 3>display 2>xvfb.log &
started+=($!)
eventually "Xvfb starts" test -s display
DISPLAY=:$(cat display)
export DISPLAY LIBGL_ALWAYS_SOFTWARE=1
game=arena floor=131a2a bars=4cb4ff borders=b58cff

echo "A listen server, behind fake lag"
play --workload crowd --bots 60 --name Ada --latency-ms 50 --jitter-ms 10 --loss 0.05
eventually "the floor is drawn" shows $floor 50000
eventually "the netgraph has bars" shows $bars 200
press F2 "Netgraph off"
eventually "the netgraph goes" lacks $bars 1
press F6 "Shard borders on"
eventually "borders are drawn" shows $borders 100
press F5 "Rewound hitboxes on"
xdotool mousedown 1
for aim in "640 100" "300 360" "640 600" "900 360" "900 100" "300 100" "300 600" "900 600"; do
    # shellcheck disable=SC2086 # Two numbers.
    xdotool mousemove $aim sleep 0.7
done
xdotool mouseup 1
chat Ada "wasd is only text here"
press F3 "Prediction off"
press F4 "Interpolation adaptive"
press minus "Time scale 0.5"
leave '.visible == 60 and .moved == [0, 0]' '.shots_confirmed >= 3 and .rewound_hitboxes >= 1' \
    '.prediction == false and .interpolation == "adaptive"' '.ping_ms >= 100 and .ping_ms < 130' \
    '.updaterate > 5 and .tick_hz > 55 and .tick_hz < 65'

echo "A real server, by key file and by token"
"$binaries/tickmesh" keygen 2>server.log
timeout 300 "$binaries/tickmesh" serve --listen 127.0.0.1:0 --workers 1 --workload field --players 1000 \
    --record game.tmrec 2>server.log >&2 &
server=$!
started+=("$server")
eventually "the server listens" grep -qE '127\.0\.0\.1:[1-9]' server.log
address=$(grep -oE '127\.0\.0\.1:[1-9][0-9]*' server.log | head -n 1)
play --server "$address" --name Grace
xdotool keydown w keydown d sleep 1.5 keyup w keyup d
chat Grace "hello, server"
leave '.moved[0] > 0.5 and .moved[1] > 0.5' '.handoffs == null and .updaterate > 5'
"$binaries/tickmesh" token --server "$address" --client-id 7 --user-data Linus >linus.txt
play --token linus.txt
chat Linus "by token"
leave '.moved == [0, 0]'
kill "$server"
wait "$server" || fail "the server exits with 0"

echo "Its recording"
play --replay game.tmrec --time-scale 4
logs "Grace: hello, server"
logs "Linus: by token"
press space Paused
xdotool key --repeat 100 --delay 5 Right
leave '.tick == .last_tick and .tick > 100'

echo "Quest on a listen server, with no monsters but a dungeon's"
game=quest sky=9cc4e4
timeout 20 "$binaries/quest-play" --set npcs=many 2>play.log && fail "a bad setting is refused"
logs 'is "many"'
play --bots 0 --workers 2 --set npcs=0 --name Ada --latency-ms 30
eventually "the sky is drawn" shows $sky 20000
enter "/clan 7" "Clan 7"
chat Ada "b and c build nothing here"
press c "The chest holds 0"
xdotool key Tab
eventually "the bag's first slot is deposited" clicks 400 135 "The chest holds 49"
: >play.log
eventually "the chest's first slot is withdrawn" clicks 400 60 "The chest holds 0"
xdotool key Tab mousedown 1
enter "/w 1 to myself" "Ada: to myself"
enter "/party 3" "Party 3"
xdotool mouseup 1
press t "In the dungeon"
eventually "the sky goes" lacks $sky 1
leave '.monsters >= 1 and .wood == 49' '.shots >= 1' '.ping_ms >= 60'
echo "check-play: all is well"
