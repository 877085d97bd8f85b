#!/usr/bin/env python3
"""Runs the benchmarks, and prints the tables of docs/performance.md.

Each figure is the median of several runs, which are interleaved so that a noisy minute hurts all alike.
"""

import argparse
import json
import re
import shlex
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
LOADS = [
    *(f"{workload} --wan" for workload in ["people", "field", "swerve", "battle", "town", "crowd"]),
    "people",
    "field",
    "people --wan --io socket",
]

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

    def cost_us(self) -> float | None:
        """The cost of a player, from the runs that hold, if most do."""
        costs = [cost_us(run) for run in self.runs if run["holds"]]
        return statistics.median(costs) if 2 * len(costs) > len(self.runs) else None


def cost_us(run: Result) -> float:
    """Microseconds of a core that one player takes each second."""
    return float(1e6 * run["busy_s_per_s"] / run["players"])


def interleave(cases: list[Case], rounds: int) -> None:
    """Every other round runs backwards, so that no case gains by its place."""
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        for case in cases[:: -1 if number % 2 else 1]:
            case.run()


def build_baseline(commit: str) -> str:
    """Builds `commit` in a clone of its own, unless that is done, and returns its binary."""
    found = subprocess.run(["git", "rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}"], cwd=ROOT, capture_output=True, text=True, check=False)
    if found.returncode:
        print(f"error: --baseline {commit} is not a commit of this repository", file=sys.stderr)
        sys.exit(2)
    commit, folder = found.stdout.strip(), ROOT / "target" / "baseline"
    binary, clone = folder / f"tickmesh-{commit[:12]}", folder / "clone"
    if not binary.exists():
        for command in [
            ["git", "init", "--quiet", str(clone)],
            ["git", "-C", str(clone), "fetch", "--quiet", str(ROOT), commit],
            ["git", "-C", str(clone), "checkout", "--quiet", "--force", "--detach", commit],
            ["cargo", "build", "--release", "--manifest-path", str(clone / "Cargo.toml"), "--target-dir", str(clone / "target")],
        ]:
            subprocess.run(command, stdout=sys.stderr, check=True)
        (clone / "target" / "release" / "tickmesh").replace(binary)
    return str(binary)


def table(heading: list[str], rows: Iterable[list[str]]) -> None:
    for row in [heading, ["---"] * len(heading), *rows]:
        print("| " + " | ".join(row) + " |")
    print()


def count(value: float | None) -> str:
    return "–" if value is None else f"{value:,.0f}"


def tenths(value: float | None) -> str:
    return "–" if value is None else f"{value:,.1f}"


def ratio(larger: float | None, smaller: float | None) -> str:
    return f"{larger / smaller:.2f}×" if larger and smaller else "–"


def held(case: Case) -> str:
    return f"{sum(run['holds'] for run in case.runs)} of {len(case.runs)}"


def load_row(case: Case) -> list[str]:
    return [
        case.name,
        count(case.of("players")),
        held(case),
        tenths(case.cost_us()),
        f"{case.of('tick_p99_ms'):.1f}",
        count(case.of("bytes_per_client_s")),
        *(count(phase_ns(case, phase)) if case.cost_us() else "–" for phase in PHASES),
    ]


def phase_ns(case: Case, phase: str) -> float:
    return case.median(lambda run: 1e9 * run["phase_s_per_s"][phase] / (SNAPSHOT_HZ * max(run["players"], 1)))


def cpu_per_s(run: Result) -> float:
    return float(sum(run["worker_cpu_s"]) / run["measured_s"])


def busiest_per_s(run: Result) -> float:
    return float(max(run["worker_cpu_s"]) / run["measured_s"])


def bench(binary: str, load: str, *more: str) -> Case:
    """`load` is a workload, and any flags of `bench` that go with it."""
    return Case(load, [binary, "bench", "--json", "--workload", *shlex.split(load), *more])


def cost_case(binary: str, load: str, seconds: str) -> Case:
    players = "1000" if "crowd" in load or "socket" in load else "2500"
    return bench(binary, load, "--warm-up", "1", "--duration", seconds, *([] if "--players" in load else ["--players", players]))


def simulation(binary: str, workload: str, players: int, workers: int, *more: str) -> Case:
    flags = ["--workload", workload, "--players", str(players), "--workers", str(workers), *more]
    return Case(f"simulate {' '.join(flags)}", [binary, "simulate", "--json", *flags])


def peer_cases(folder: Path | None) -> list[Case]:
    """Other servers on `field`, each at about the load that takes it one core."""
    peers = [("hand-written UDP server", "peer-tutorial", "udp", 2000), ("bevy_replicon", "peer-replicon", "packed+renet", 500)]
    return [Case(name, [str(folder / program), variant, str(bots)]) for name, program, variant, bots in peers if folder]


def peak_memory(binary: str, flags: str, bots: int = 0) -> int:
    """The peak memory of a server on sockets. Its bots run in another process."""
    with tempfile.TemporaryDirectory() as folder:
        shared = ["--key-file", f"{folder}/key", "--workload", "people"]
        subprocess.run([binary, "keygen", *shared[:2]], cwd=ROOT, capture_output=True, check=True)
        serve = [binary, "serve", "--listen", "127.0.0.1:0", "--duration", "60", *shared, *flags.split()]
        with subprocess.Popen(serve, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
            try:
                address = re.findall(r"127\.0\.0\.1:\d+", server.stderr.readline() if server.stderr else "")[0]
                load = [binary, "loadgen", "--server", address, "--duration", "5", "--players", str(bots), *shared]
                subprocess.run(load if bots else ["sleep", "5"], cwd=ROOT, capture_output=True, check=True)
                status = Path(f"/proc/{server.pid}/status").read_text(encoding="ascii")
            finally:
                server.terminate()
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", status)[0])


def memory(options: argparse.Namespace) -> None:
    def added(flags: str) -> str:
        few, many = (peak_memory(options.binary, f"--players {bots} {flags.format(bots)}", bots) for bots in [1000, 4000])
        return f"{(many - few) / 3000 / 1000:.1f} kB"

    empty = [peak_memory(options.binary, f"--workers {workers}") / 1e6 for workers in [1, 32, 64]]
    figures = [
        ["an empty `serve` with 1, 32 and 64 workers", "{:.0f}, {:.0f} and {:.0f} MB".format(*empty)],
        ["each added player, from 1,000 to 4,000", added("")],
        ["the same, if `--max-clients` grows with them", added("--max-clients {}")],
    ]
    table(["memory", "measured"], figures)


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


def capacity(options: argparse.Namespace) -> None:
    cases = []
    for load in options.load or LOADS[:1]:
        for binary in filter(None, [options.binary, options.baseline]):
            cases.append(bench(binary, load, "--search", *([] if "--players" in load else ["--players", "4000"])))
            cases[-1].name += ", baseline" * (binary is options.baseline)
    interleave(cases, 1)
    rows = ([case.name, count(case.of("capacity")), str(case.runs[0]["limited_by"]), tenths(case.cost_us()), count(case.of("bytes_per_client_s"))] for case in cases)
    table(["run", "capacity", "limited by", "cost, µs", "bytes/s"], rows)


def cost(options: argparse.Namespace) -> None:
    loads = options.load or LOADS
    today = [cost_case(options.binary, load, options.seconds) for load in loads]
    before = [cost_case(options.baseline, load, options.seconds) for load in loads if options.baseline]
    for case in before:
        case.name += ", baseline"
    pairs = list(zip(today, before))
    cases = [case for pair in pairs for case in pair] or today
    interleave(cases, options.rounds)
    table(["run", "players", "holds", "cost, µs", "tick p99, ms", "bytes/s", *PHASES], map(load_row, cases))
    if pairs:
        table(["run", "pairs that held", "cost ÷ the baseline's", "least to most", "bytes ÷ the baseline's"], (comparison(*pair) for pair in pairs))


def comparison(today: Case, before: Case) -> list[str]:
    """Each run is set against the baseline's run beside it, which had the same host."""
    ratios = [cost_us(new) / cost_us(old) for new, old in zip(today.runs, before.runs) if new["holds"] and old["holds"]]
    costs = [f"{statistics.median(ratios):.3f}", f"{min(ratios):.3f} to {max(ratios):.3f}"] if ratios else ["–", "–"]
    return [today.name, f"{len(ratios)} of {len(today.runs)}", *costs, f"{today.of('bytes_per_client_s') / before.of('bytes_per_client_s'):.3f}"]


def peers(options: argparse.Namespace) -> None:
    dpdk, sockets = (cost_case(options.binary, load, options.seconds) for load in ["field --players 4000", "field --io socket"])
    others = peer_cases(options.peers)
    interleave([dpdk, sockets, *others], options.rounds)
    costs = [("tickmesh on DPDK", dpdk.cost_us()), ("tickmesh on sockets", sockets.cost_us())]
    costs += [(peer.name, peer.median(lambda run: 1e6 * run["server_cpu_s_per_s"] / run["players"])) for peer in others]
    table(["`field` on", "cost, µs", "÷ DPDK's"], ([name, count(theirs), ratio(theirs, dpdk.cost_us())] for name, theirs in costs))


def rest(options: argparse.Namespace) -> None:
    binary = options.binary
    # At 40 m/s the last bots reach the corner 20 s after they set out at 5 s. This is 10 s later.
    corner = simulation(binary, "corner", 2000, 16, "--warm-up", "35", "--ticks", "2280")
    bare = Case("bare loop", ["cargo", "bench", "-q", "-p", "tickmesh-pmd", "--features", "dpdk", "--bench", "bare_loop"])
    relay = Case("rooms", [binary, "bench", "--json", "--game", "duel", "--mode", "rollback", "--players", "4000", "--duration", options.seconds])
    flood = Case("flood", [binary, "bench", "--json", "--workload", "field", "--players", "2000", "--duration", options.seconds, "--flood", FLOOD])
    interleave([corner, bare, relay, flood], options.rounds)
    saves = [checkpoints(binary) for _ in range(options.rounds)]

    imbalance = corner.median(lambda run: busiest_per_s(run) * 16 / cpu_per_s(run))
    testpmd = "–" if bare.runs[0]["testpmd_mpps"] is None else f"{bare.of('testpmd_mpps'):.1f}"
    missed, taken = (sum(run[key] for run in saves) for key in ["checkpoint_overruns", "checkpoints"])
    figures = [
        ["busiest of 16 workers against the mean, after the migration to a corner", f"{imbalance:.2f}×"],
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


def busy(case: Case) -> float:
    return case.median(lambda run: sum(run["phase_s_per_s"].values()))


def large_simulation(binary: str, workload: str, players: int, workers: int, *more: str) -> Case:
    """Each full client is checked against the whole world, so there are only eight."""
    length = more or ("--warm-up", "3", "--ticks", "510")
    return simulation(binary, workload, players, workers, "--full-clients", f"{8 / players:.6f}", *length)


def scale(options: argparse.Namespace) -> None:
    binary = options.binary
    shapes = [("field", 16), ("battle", 32), ("people", 64)]
    pairs = [[large_simulation(binary, workload, 1000 * workers, n) for n in [1, workers]] for workload, workers in shapes]
    small, large = (large_simulation(binary, "people", players, 1) for players in [10_000, 100_000])
    # The nodes' ranges follow the load after 15 s, and the old ranges' proxies stay for 8 s more.
    settled = ["--warm-up", "25", "--ticks", "120"]
    mesh = large_simulation(binary, "people", 8000, 2, "--nodes", "16", *settled)
    outline = large_simulation(binary, "people", 6400, 8, "--nodes", "64", "--world-players", "1000000", *settled)
    hop = Case("hop", ["cargo", "bench", "-q", "-p", "tickmesh-shard-workers", "--bench", "hop"])
    interleave([*(case for pair in pairs for case in pair), small, large, mesh, outline, hop], options.rounds)

    def row(one: Case, many: Case) -> list[str]:
        path, workers, players = (many.of(key) for key in ["critical_path_s_per_s", "workers", "players"])
        shares = [busy(one) / busy(many), busy(many) / workers / path, busy(one) / workers / path]
        return [many.command[4], count(workers), f"{many.of('ghosts') / players:.2f}", f"{path:.0%}", *(f"{it:.0%}" for it in shares)]

    table(["workload", "workers", "ghosts for each player", "critical path", "useful work", "balance", "efficiency"], (row(*it) for it in pairs))
    costs = [1e6 * busy(case) / case.of("players") for case in [small, large]]
    figures = [
        ["cost of a player at 10,000 and at 100,000, on one worker", f"{costs[0]:.0f} and {costs[1]:.0f} µs: {ratio(costs[1], costs[0])}"],
        ["a replay on two workers: projected, and on two threads", replay_times(binary)],
        *([f"a forwarded datagram: {name}", f"{hop.of(name):.0f} ns"] for name in hop.runs[0]),
    ]
    table(["figure", "measured"], figures)
    million(pairs[-1][0], pairs[-1][1], mesh, outline)


def replay_times(binary: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        simulation(binary, "battle", 8000, 2, "--full-clients", "0.001", "--record", f"{folder}/r").run()
        verify = [binary, "replay", "verify", f"{folder}/r", "--workers", "2", "--json"]
        cases = [Case("replay", verify), Case("replay on threads", [*verify, "--threads"])]
        interleave(cases, 5)
    return "{:.2f} and {:.2f} s".format(*(case.of("critical_path_s") for case in cases))


def million(one: Case, many: Case, mesh: Case, outline: Case) -> None:
    """Prices the ghosts and proxies of a sparse world of the full size, by the costs of dense ones."""

    def total(case: Case, key: str) -> float:
        return case.median(lambda run: sum(node[key] for node in run["node_loads"]))

    player, ghost = busy(one) / one.of("players"), (busy(many) - busy(one)) / many.of("ghosts")
    proxy = (busy(mesh) - player * total(mesh, "players") - ghost * total(mesh, "ghosts")) / total(mesh, "proxies")
    costs = {"players": player, "ghosts": ghost, "proxies": proxy}
    counts = {key: total(outline, key) * 1e6 / total(outline, "players") / 64 for key in costs}
    table(["of", "cost of each, µs", "on a node", "cores"], ([key, count(1e6 * cost), count(counts[key]), f"{cost * counts[key]:.2f}"] for key, cost in costs.items()))
    imbalance = many.of("critical_path_s_per_s") * many.of("workers") / busy(many)
    fixed = outline.of("critical_path_s_per_s")
    path = sum(costs[key] * counts[key] for key in costs) / 8 * imbalance * 1.25 + fixed
    print(f"the busiest node's critical path: {path:.0%}, with an imbalance of {imbalance:.2f} and {fixed:.0%} for its peers")
    print(f"between nodes: {mesh.of('node_bytes_per_s') / total(mesh, 'proxies'):.0f} bytes a second for each proxy\n")


def bursts(options: argparse.Namespace) -> None:
    loads = ["people --players 3000", "people --players 3000 --rush 1000", "people --players 3000 --rush 5000", "teleport --players 2000"]
    cases = [bench(options.binary, load, "--duration", "10" if "teleport" in load else "5") for load in loads]
    interleave(cases, options.rounds)

    def row(case: Case) -> list[str]:
        joined = case.median(lambda run: run.get("rush_joined_s") or 0)
        return [case.name, held(case), f"{case.of('snapshots_delivered'):.3f}", f"{case.of('tick_p99_ms'):.1f}", tenths(joined or None)]

    table(["run", "holds", "snapshots delivered", "tick p99, ms", "all in after, s"], map(row, cases))


def main() -> None:
    tables: dict[str, Callable[[argparse.Namespace], None]] = {
        table.__name__: table for table in [capacity, cost, peers, scale, bursts, memory, rest]
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/tickmesh")
    parser.add_argument("--baseline", metavar="COMMIT", help="build this commit apart, and alternate its runs, or its searches, with today's")
    parser.add_argument("--table", action="append", choices=tables, help="run only this one (default: all; with --baseline or --load, cost)")
    parser.add_argument("--load", action="append", help="a workload with flags of bench, as in 'people --wan', for capacity and cost")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each case; take 20 to judge a margin under 10%%")
    parser.add_argument("--seconds", default="5", help="the measured time of each real-time run, but for capacity's")
    parser.add_argument("--peers", type=Path, help="a folder with peer-tutorial and peer-replicon, to run beside ours")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds is at least 1")
    chosen = options.table or (["cost"] if options.baseline or options.load else list(tables))
    if options.baseline and not set(chosen) <= {"capacity", "cost"}:
        parser.error("--baseline is for the tables capacity and cost")
    options.baseline = options.baseline and build_baseline(options.baseline)
    for name in chosen:
        tables[name](options)


if __name__ == "__main__":
    main()
