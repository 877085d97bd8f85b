#!/usr/bin/env python3
"""Measures what scraping and an open live page cost the workers, and fails unless that is shown to be under 2%.

Two runs differ by more than that, so one run is watched and left alone by turns. In a watched turn this makes the
page's requests at the page's rates, and scrapes once a second. A browser would measure the sharing of cores instead.

With --find, each watched turn also searches for a player and follows it, and the run fails if a tick in one is late.
"""

import argparse
import http.client
import json
import math
import os
import random
import secrets
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Short, since the machine's speed wanders from second to second.
TURN_S = 0.5
PERIODS_S = {"/api/v1/map": 0.25, "/api/v1/status": 0.5, "/api/v1/clients?sort=ping&limit=50": 2.0, "/metrics": 1.0}
LIMIT_PERCENT = 2.0
TOKEN = secrets.token_hex(32)


@dataclass
class Cost:
    """Worker time per tick, in microseconds. Admin requests are charged to the exchange phase."""

    busy: float
    exchange: float
    # Counts for the whole turn. A late tick took longer than its period of 16.7 ms.
    ticks: float
    late_ticks: float


def get(address: str, path: str) -> str:
    connection = http.client.HTTPConnection(address, timeout=10)
    try:
        connection.request("GET", path, headers={"Authorization": f"Bearer {TOKEN}"})
        response = connection.getresponse()
        text = response.read().decode()
    finally:
        connection.close()
    if response.status != 200:
        sys.exit(f"{path}: {response.status} {text}")
    return text


def total(metrics: str, name: str, label: str = "") -> float:
    lines = (line for line in metrics.splitlines() if line.startswith(f"tickmesh_{name}") and label in line)
    return sum(float(line.rsplit(" ", 1)[1]) for line in lines)


def poll(address: str, path: str, pair: int) -> None:
    """Makes the requests that fall due in this turn, as if the watched turns had no gaps between them."""
    began, period = time.monotonic(), PERIODS_S[path]
    for count in range(math.ceil(pair * TURN_S / period), math.ceil((pair + 1) * TURN_S / period)):
        time.sleep(max(0.0, began + count * period - pair * TURN_S - time.monotonic()))
        get(address, path)


def find(address: str, client_id: int) -> None:
    """Searches at each keystroke of the id, as the page does, and then asks for that client."""
    text = str(client_id)
    for length in range(1, len(text) + 1):
        first = json.loads(get(address, f"/api/v1/clients?sort=ping&limit=50&find={text[:length]}"))["clients"][0]
    if first["id"] != text or "avatar" not in json.loads(get(address, f"/api/v1/clients/{text}")):
        sys.exit(f"client {text} was not found")


def turn(address: str, players: int, pair: int, is_watched: bool, finds: bool) -> Cost:
    before, end = get(address, "/metrics"), time.monotonic() + TURN_S
    with ThreadPoolExecutor(len(PERIODS_S)) as pool:
        polls = pool.map(lambda path: poll(address, path, pair), PERIODS_S if is_watched else [])
        if is_watched and finds:
            find(address, random.randrange(1, players))
        list(polls)
    time.sleep(max(0.0, end - time.monotonic()))
    after = get(address, "/metrics")

    def grown(name: str, label: str = "") -> float:
        return total(after, name, label) - total(before, name, label)

    if total(after, "players{") != players:
        sys.exit("players are missing")
    ticks = grown("ticks_total")
    busy, exchange = (1e6 * grown("busy_seconds_total", phase) / ticks for phase in ("", '"exchange"'))
    return Cost(busy, exchange, ticks, ticks - grown("tick_latency_seconds_bucket", 'le="0.0167"'))


def measure(address: str, players: int, pairs: int, finds: bool) -> list[tuple[Cost, Cost]]:
    """Pairs of turns, alone and watched. Their order is random, so that no drift or rhythm favours one."""
    time.sleep(8)
    results = []
    for pair in range(pairs):
        order = random.sample([False, True], 2)
        costs = {is_watched: turn(address, players, pair, is_watched, finds) for is_watched in order}
        results.append((costs[False], costs[True]))
    return results


def report(name: str, alone: list[float], watched: list[float], whole: float) -> float:
    """Prints a row, and returns the upper end of its interval."""
    extra = [100 * (more - less) / whole for less, more in zip(alone, watched, strict=True)]
    mean, margin = statistics.mean(extra), 2 * statistics.stdev(extra) / math.sqrt(len(extra))
    print(f"| {name} | {statistics.mean(alone):,.0f} | {statistics.mean(watched):,.0f} | {mean:+.2f}% ± {margin:.2f} |")
    return mean + margin


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/tickmesh")
    parser.add_argument("--players", type=int, default=2_000)
    parser.add_argument("--pairs", type=int, default=200, choices=range(2, 1_000), metavar="N")
    parser.add_argument("--find", action="store_true", help="search for a player in each watched turn")
    parser.add_argument("flags", nargs="*", help="further flags for `tickmesh bench`, after --")
    options = parser.parse_args()
    flags = f"bench --workload field --players {options.players} --shed-overload false --admin 0"
    command = [options.binary.resolve(), *flags.split(), *options.flags]
    command.append(f"--duration={3 * TURN_S * options.pairs + 30}")
    with tempfile.NamedTemporaryFile("w") as token_file:
        print(TOKEN, file=token_file, flush=True)
        command.append(f"--admin-token-file={token_file.name}")
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        try:
            assert server.stderr is not None
            log = ""
            for line in server.stderr:
                log += line
                if line.startswith("live page at "):
                    break
            else:
                sys.exit(log)
            threading.Thread(target=server.stderr.read, daemon=True).start()
            # The worker has the last core.
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
            turns = measure(line.split("/")[2], options.players, options.pairs, options.find)
            alone, watched = zip(*turns, strict=True)
        finally:
            server.terminate()
            server.wait()
    whole = statistics.mean(cost.busy for cost in alone)
    print("| µs a tick | alone | watched | added, of all worker time, ± two standard errors |\n|---|---|---|---|")
    most = report("all phases", [it.busy for it in alone], [it.busy for it in watched], whole)
    report("exchange, with admin requests", [it.exchange for it in alone], [it.exchange for it in watched], whole)
    for name, costs in (("alone", alone), ("watched", watched)):
        print(f"{name}: {sum(it.late_ticks for it in costs):,.0f} of {sum(it.ticks for it in costs):,.0f} ticks late")
    if options.find:
        if any(cost.late_ticks for cost in watched):
            sys.exit("ticks were late during searches: if some were late alone too, use a quieter machine")
    elif most >= LIMIT_PERCENT:
        sys.exit(f"watching may cost {LIMIT_PERCENT}% or more: narrow the interval with more --pairs, or a quieter machine")


if __name__ == "__main__":
    main()
