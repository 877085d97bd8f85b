#!/usr/bin/env python3
"""Runs the simulator on many seeds, each with its own game, workers, network, churn and faults.

`simulate` checks owners, views and every decoded state as it runs. Each recording must then verify on another
number of workers. A failure prints the commands that repeat it.
"""

import argparse
import os
import random
import resource
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIME_LIMIT_S = 300
# A run that goes wild then fails by itself, and spares the machine.
LIMITS = {resource.RLIMIT_DATA: 4 << 30, resource.RLIMIT_FSIZE: 1 << 30}
ARENAS = ["arena", "field", "swerve", "town", "crowd", "battle", "corner", "people"]

Flags = dict[str, object]


def network(dice: random.Random) -> Flags:
    return {
        "loss": dice.choice([0, 0, 0.01, 0.05, 0.15]),
        "latency-ms": dice.choice([0, 5, 30, 75, 120]),
        "jitter-ms": dice.choice([0, 0, 10, 40]),
        "duplication": dice.choice([0, 0, 0.05]),
        "reordering": dice.choice([0, 0, 0.05]),
        "burst-loss": dice.choice([0, 0, 0.01]),
    }


def world(dice: random.Random) -> Flags:
    game: Flags = {"game": "market"} if dice.random() < 0.25 else {"workload": dice.choice(ARENAS)}
    return {
        **game,
        "players": dice.choice([2, 12, 40, 100]),
        "churn": dice.choice([0, 2, 10]),
        "rebalance": dice.choice(["true", "true", "false"]),
        "detail": dice.choice(["auto", "auto", "rings", "full"]),
        "max-view": dice.choice([8, 1024, 1024]),
        "max-rewind-ms": dice.choice([0, 500, 500, 1000]),
        "updaterate": dice.choice([10, 30, 30, 60]),
        "rate": dice.choice([0, 0, 4000]),
        "save-failures": dice.choice([0, 0.2]),
        "save-latency-ms": dice.choice([0, 5, 40]),
    }


def mesh(dice: random.Random) -> Flags:
    return {
        **world(dice),
        "players": dice.choice([6, 20, 40]),
        "workers": dice.randint(1, 3),
        "nodes": dice.randint(2, 4),
        "crashes": dice.choice([0, 1, 2]),
        "partitions": dice.choice([0, 1, 3]),
        "write-failures": dice.choice([0, 1]),
    }


def rooms(dice: random.Random) -> Flags:
    return {
        **dice.choice([{"game": "duel", "mode": "rollback"}, {"game": "army", "workload": "squad", "mode": "lockstep"}]),
        "players": dice.choice([2, 9, 24]),
        "room-players": dice.choice([2, 2, 4]),
        "room-spectators": dice.choice([0, 1]),
        "referee": dice.choice(["true", "false"]),
    }


def scenario(seed: int) -> tuple[str, Flags]:
    dice = random.Random(seed)
    kind = dice.choices([world, mesh, rooms], weights=[6, 2, 2])[0]
    tick_hz = dice.choice([20, 30, 60, 60, 144])
    common: Flags = {"seed": seed, "workers": dice.choice([1, 2, 3, 7, 16]), "tick-hz": tick_hz, "ticks": 12 * tick_hz}
    flags = {**common, **network(dice), **kind(dice), "checkpoint-every": 3}
    return kind.__name__, flags


def fault_of(command: list[str], folder: str) -> str | None:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=TIME_LIMIT_S, check=False)
    except subprocess.TimeoutExpired:
        return f"no end within {TIME_LIMIT_S} s"
    return "\n".join((done.stdout + done.stderr).splitlines()[-4:]) if done.returncode else None


def run(binary: str, seed: int) -> str:
    """Returns the kind of scenario, or "failed"."""
    kind, flags = scenario(seed)
    commands = [[binary, "simulate", *(f"--{name}={value}" for name, value in flags.items()), "--record=soak.tmrec"]]
    with tempfile.TemporaryDirectory() as folder:
        fault = fault_of(commands[0], folder)
        recordings = sorted(Path(folder).glob("*.tmrec"))
        if not fault and not recordings:
            fault = "nothing was recorded"
        while recordings and not fault:
            commands[1:] = [[binary, "replay", "verify", recordings.pop().name, f"--workers={4 + seed % 3}"]]
            fault = fault_of(commands[1], folder)
    if fault:
        print(f"seed {seed} failed:\n{fault}\nto repeat it: {' && '.join(map(shlex.join, commands))}\n", flush=True)
    return "failed" if fault else kind


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default="target/release/tickmesh")
    parser.add_argument("--seeds", type=int, default=1000, help="how many")
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    options = parser.parse_args()
    for kind, most in LIMITS.items():
        resource.setrlimit(kind, (most, most))
    binary, seeds = str(options.binary.resolve()), range(options.first, options.first + options.seeds)
    outcomes: Counter[str] = Counter()
    with ThreadPoolExecutor(options.jobs) as pool:
        for outcome in pool.map(lambda seed: run(binary, seed), seeds):
            outcomes[outcome] += 1
            if outcomes.total() % 100 == 0:
                print(f"{outcomes.total()} of {len(seeds)} seeds", file=sys.stderr, flush=True)
    passed = ", ".join(f"{outcomes[kind]} {kind}" for kind in ["world", "mesh", "rooms"])
    print(f"{outcomes['failed']} of {len(seeds)} seeds failed; passed: {passed}")
    sys.exit(outcomes["failed"] > 0)


if __name__ == "__main__":
    main()
