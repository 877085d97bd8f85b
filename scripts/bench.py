#!/usr/bin/env python3
"""Runs every benchmark once through, and prints the tables of docs/performance.md.

Each figure is the median of several runs, which are interleaved so that a noisy minute hurts all alike.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PHASES = ["receive", "open", "step", "exchange", "interest", "pack", "seal", "send"]
SNAPSHOT_HZ = 30
FLOOD = "junk=1000000,requests=50000"

Result = dict[str, Any]


@dataclass
class Case:
    """One command, and what its runs printed."""

    name: str
    command: list[str]
    runs: list[Result] = field(default_factory=list)

    def run(self) -> None:
        print(f"  {self.name}", file=sys.stderr, flush=True)
        done = subprocess.run(self.command, cwd=ROOT, capture_output=True, text=True, check=False)
        lines = done.stdout.splitlines()
        if not lines or not lines[-1].startswith("{") or "error" in json.loads(lines[-1]):
            sys.exit(f"{' '.join(self.command)} failed:\n{done.stderr}")
        self.runs.append(json.loads(lines[-1]))
        if self.runs[-1].get("state_mismatches"):
            sys.exit(f"{' '.join(self.command)} did not verify:\n{done.stderr}")

    def median(self, figure: Callable[[Result], float]) -> float:
        return statistics.median(map(figure, self.runs))

    def of(self, key: str) -> float:
        return self.median(lambda run: float(run[key]))

    def per_core(self) -> float | None:
        """Players per core, from the runs that hold, if most do."""
        held = [run["players_per_core"] for run in self.runs if run["holds"]]
        return float(statistics.median(held)) if 2 * len(held) > len(self.runs) else None


def table(heading: list[str], rows: Iterable[list[str]]) -> None:
    for row in [heading, ["---"] * len(heading), *rows]:
        print("| " + " | ".join(row) + " |")
    print()


def count(value: float | None) -> str:
    return "–" if value is None else f"{value:,.0f}"


def ratio(ours: float | None, theirs: float | None) -> str:
    return "–" if ours is None or theirs is None else f"{ours / theirs:.1f}×"


def held(case: Case) -> str:
    return f"{sum(run['holds'] for run in case.runs)} of {len(case.runs)}"


def load_row(case: Case) -> list[str]:
    return [
        case.name,
        count(case.of("players")),
        held(case),
        count(case.per_core()),
        f"{case.of('tick_p99_ms'):.1f}",
        count(case.of("bytes_per_client_s")),
        *(count(phase_ns(case, phase)) if case.per_core() else "–" for phase in PHASES),
    ]


def phase_ns(case: Case, phase: str) -> float:
    return case.median(lambda run: 1e9 * run["phase_s_per_s"][phase] / (SNAPSHOT_HZ * max(run["players"], 1)))


def cpu_per_s(run: Result) -> float:
    return float(sum(run["worker_cpu_s"]) / run["measured_s"])


def busiest_per_s(run: Result) -> float:
    return float(max(run["worker_cpu_s"]) / run["measured_s"])


def load_cases(binary: str, seconds: str) -> list[Case]:
    loads = [
        ("dpdk", {"field": 4000, "swerve": 4000, "battle": 3500, "town": 3500, "crowd": 1500}),
        ("socket", {"field": 1000, "swerve": 1000, "battle": 1000, "town": 1000, "crowd": 400}),
    ]
    shapes = [(io, *load, wan) for io, workloads in loads for load in workloads.items() for wan in [False, True]]
    shapes[1:1] = [("dpdk", "field", 8000, False)]
    cases = []
    for io, workload, players, wan in shapes:
        flags = ["--io", io, "--workload", workload, "--players", str(players), "--duration", seconds, *["--wan"] * wan]
        cases.append(Case(f"{workload}{' --wan' * wan}, {io}", [binary, "bench", "--json", "--warm-up", "1", *flags]))
    return cases


def simulation(binary: str, workload: str, players: int, workers: int, *more: str) -> Case:
    flags = ["--workload", workload, "--players", str(players), "--workers", str(workers), *more]
    return Case(f"simulate {' '.join(flags)}", [binary, "simulate", "--json", *flags])


def peer_cases(folder: Path | None) -> list[Case]:
    """Other servers on `field`, each at about the load that takes it one core."""
    peers = [("hand-written UDP server", "peer-tutorial", "udp", 2000), ("bevy_replicon", "peer-replicon", "packed+renet", 500)]
    return [Case(name, [str(folder / program), variant, str(bots)]) for name, program, variant, bots in peers if folder]


def peak_memory(binary: str, players: int) -> int:
    """The peak memory of a server process in play. Its bots run in another."""
    with tempfile.TemporaryDirectory() as folder:
        shared = ["--key-file", f"{folder}/key", "--workload", "field", "--players", str(players)]
        subprocess.run([binary, "keygen", *shared[:2]], cwd=ROOT, capture_output=True, check=True)
        serve = [binary, "serve", "--listen", "127.0.0.1:0", "--max-clients", str(players), "--duration", "60", *shared]
        with subprocess.Popen(serve, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
            try:
                address = re.findall(r"127\.0\.0\.1:\d+", server.stderr.readline() if server.stderr else "")[0]
                load = [binary, "loadgen", "--server", address, "--duration", "5", *shared]
                subprocess.run(load, cwd=ROOT, capture_output=True, check=True)
                status = Path(f"/proc/{server.pid}/status").read_text(encoding="ascii")
            finally:
                server.terminate()
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", status)[0])


def memory_figures(binary: str) -> str:
    few, many = (peak_memory(binary, players) for players in [1000, 4000])
    return f"{(many - few) / 3000 / 1000:.1f} kB; {many / 4000 / 1000:.1f} kB"


def checkpoints(binary: str) -> Result:
    """One run in a world of 100,000 entities, with a checkpoint every 2 s."""
    with tempfile.TemporaryDirectory() as folder:
        world = ["--workload", "town", "--world-players", "20000", "--players", "500", "--duration", "8"]
        case = Case("checkpoints", [binary, "bench", "--json", *world, "--checkpoint-every", "2", "--state-dir", folder])
        case.run()
    return case.runs[0]


def flood_figures(case: Case) -> str:
    junk, requests = (min(run["flood_per_s"][kind] for run in case.runs) for kind in ["junk", "requests"])
    return (
        f"{held(case)} hold, at {case.of('busy_s_per_s'):.0%} of a core, with {junk / 1e6:.2f} Mpps of junk and {requests:,.0f} requests a second. "
        f"{case.of('snapshots_delivered'):.3f} of snapshots are delivered, and all are in after {case.of('all_joined_s')} s"
    )


def rollback_ms() -> str:
    """Criterion's estimates, by the name of each way to restore."""
    command = ["cargo", "bench", "-q", "-p", "tickmesh-rooms", "--bench", "rollback"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    estimates = re.findall(r"^[^/\s]+/(\S+)\s+time:\s+\[\S+ \S+ (\S+ \S+)", printed, re.MULTILINE)
    return "; ".join(f"{name}: {time}" for name, time in estimates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/tickmesh")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each case")
    parser.add_argument("--seconds", default="5", help="the measured time of each real-time run")
    parser.add_argument("--peers", type=Path, help="a folder with peer-tutorial and peer-replicon, to run beside ours")
    options = parser.parse_args()
    binary = options.binary

    loads, peers = load_cases(binary, options.seconds), peer_cases(options.peers)
    small, large, spread = (simulation(binary, "field", *shape, "--ticks", "480") for shape in [(2000, 1), (20000, 1), (20000, 16)])
    # At 40 m/s the last bots reach the corner 20 s after they set out at 5 s. This is 10 s later.
    corner = simulation(binary, "corner", 2000, 16, "--warm-up", "35", "--ticks", "2280")
    bare = Case("bare loop", ["cargo", "bench", "-q", "-p", "tickmesh-pmd", "--features", "dpdk", "--bench", "bare_loop"])
    relay = Case("rooms", [binary, "bench", "--json", "--game", "duel", "--mode", "rollback", "--players", "4000", "--duration", options.seconds])
    flood = Case("flood", [binary, "bench", "--json", "--workload", "field", "--players", "2000", "--duration", options.seconds, "--flood", FLOOD])
    saves = []
    for number in range(options.rounds):
        print(f"round {number + 1} of {options.rounds}", file=sys.stderr)
        for case in [*loads, *peers, small, large, spread, corner, bare, relay, flood]:
            case.run()
        saves.append(checkpoints(binary))

    table(["run", "players", "holds", "players per core", "tick p99, ms", "bytes/s", *PHASES], map(load_row, loads))
    ours = loads[0].per_core()
    others = [("our own sockets", next(case for case in loads if case.name == "field, socket").per_core())]
    others += [(peer.name, peer.median(lambda run: run["players"] / run["server_cpu_s_per_s"])) for peer in peers]
    table(["`field` on", "players per core", "DPDK has"], ([name, count(theirs), ratio(ours, theirs)] for name, theirs in others))

    growth = large.median(cpu_per_s) / 20000 / (small.median(cpu_per_s) / 2000)
    efficiency = large.median(cpu_per_s) / 16 / spread.median(busiest_per_s)
    imbalance = corner.median(lambda run: busiest_per_s(run) * 16 / cpu_per_s(run))
    testpmd = "–" if bare.runs[0]["testpmd_mpps"] is None else f"{bare.of('testpmd_mpps'):.1f}"
    missed, taken = (sum(run[key] for run in saves) for key in ["checkpoint_overruns", "checkpoints"])
    figures = [
        ["cost per player at 20,000 players against 2,000", f"{growth:.2f}×"],
        ["projected efficiency of 16 workers, 20,000 players", f"{efficiency:.0%}"],
        ["busiest of 16 workers against the mean, after the migration to a corner", f"{imbalance:.2f}×"],
        ["memory per `field` player on sockets: each from 1,000 to 4,000; the whole process at 4,000", memory_figures(binary)],
        ["bare loop on `net_null`, and `dpdk-testpmd`", f"{bare.of('tickmesh_mpps'):.1f} and {testpmd} Mpps"],
        ["2,000 two-player rollback rooms on one DPDK worker", f"{held(relay)} hold, at {relay.of('busy_s_per_s'):.0%} of a core"],
        ["2,000 `field` players under a flood", flood_figures(flood)],
        ["rolling 1,000 entities back by 8 ticks", rollback_ms()],
        [
            f"checkpoints of {saves[0]['checkpoint_entities']:,} entities: the longest, and ticks missed",
            f"{max(run['checkpoint_max_ms'] for run in saves):.1f} ms; {missed} in {taken}",
        ],
    ]
    table(["figure", "measured"], figures)


if __name__ == "__main__":
    main()
