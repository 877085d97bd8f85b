// The header, the figures and the tables.

/** @import { Load, Status } from "./api" */
import { drawLatency, drawSparkline } from "./charts.js";
import {
  find,
  make,
  megabits,
  millis,
  percent,
  roundUp,
  short,
  span,
  swatch,
  tabulate,
  whole,
  workerName,
  write,
} from "./kit.js";

/** Input is blue, the world green, and output warm. @type {Record<string, string>} */
const PHASE_COLOURS = {
  receive: "#4a6fc4",
  open: "#7fa8e8",
  step: "#3fa68a",
  exchange: "#9bd6a4",
  interest: "#ecd98a",
  pack: "#eaa361",
  seal: "#d9726c",
  send: "#a877b8",
};

/** @param {Status} status */
export function showStatus(status) {
  const { game, workload, mode, address, device } = status;
  const carrier = device?.pmd ? `DPDK ${device.pmd}` : "kernel sockets";
  document.title = `${game} · tickmesh`;
  write("identity", [...new Set([game, workload, mode, address, carrier])].join(" · "));
  find("identity").title = status.version;
  find("clock").textContent = `tick ${whole(status.tick)} · up ${span(status.uptime_s)}`;
  showFigures(status);
  showWorkers(status);
  showDrops(status);
  const [median, p99] = [millis(status.tick_p50_ms), millis(status.tick_p99_ms)];
  find("latency-note").textContent = `median ${median}, p99 ${p99} ms`;
  drawLatency(/** @type {HTMLCanvasElement} */ (find("latency")), status);
}

/** @param {Status} status */
function showFigures({ total, history, mode, workers, ...status }) {
  /** @type {[title: string, value: string, note: string, series: number[]][]} */
  const figures = [
    ["Players", whole(total.players), `of ${whole(status.max_clients)}`, history.players],
    [
      "Tick, p99",
      millis(status.tick_p99_ms),
      `ms, at ${status.real_tick_hz.toFixed(0)} of ${status.tick_hz} Hz`,
      history.tick_max_ms,
    ],
    ["Cores busy", total.busy_s_per_s.toFixed(2), `of ${workers.length}`, history.busy_s_per_s],
    [
      "Packets in",
      `${short(total.rx_packets_per_s)}/s`,
      megabits(total.rx_bytes_per_s),
      history.rx_packets_per_s,
    ],
    [
      "Packets out",
      `${short(total.tx_packets_per_s)}/s`,
      megabits(total.tx_bytes_per_s),
      history.tx_packets_per_s,
    ],
    mode === "world"
      ? [
          "Handoffs",
          `${short(total.handoffs_per_s)}/s`,
          `${whole(status.counters.rebalances)} rebalances`,
          history.handoffs_per_s,
        ]
      : ["Turns", `${short(total.turns_per_s)}/s`, `in ${whole(total.rooms)} rooms`, history.turns_per_s],
  ];
  const row = find("figures");
  figures.forEach(([title, value, note], place) => {
    const tile =
      row.children[place] ?? row.appendChild(make("div", "figure", make("div", ""), make("canvas", "")));
    tile.firstElementChild?.replaceChildren(
      make("h2", "", title),
      make("b", "", value),
      make("small", "", note),
    );
  });
  row.children[1]?.classList.toggle("bad", status.tick_p99_ms > 1_000 / status.tick_hz);
  row.querySelectorAll("canvas").forEach((canvas, place) => {
    drawSparkline(canvas, figures[place]?.[3] ?? [], history.most);
  });
}

/** @param {Load} worker @param {number} full The load that fills the bar. */
function loadBar(worker, full) {
  const parts = Object.entries(worker.phase_s_per_s).map(([phase, spent]) => {
    const part = make("i", "");
    part.style.width = `${(100 * spent) / full}%`;
    part.style.background = PHASE_COLOURS[phase] ?? "grey";
    part.title = `${phase} ${percent(spent)}`;
    return part;
  });
  return make("div", "load", ...parts);
}

/** @param {Status} status */
function showWorkers({ workers, total, mode }) {
  const full = Math.min(1, roundUp(Math.max(0.05, ...workers.map((worker) => 1.1 * worker.busy_s_per_s))));
  const isWorld = mode === "world";
  const busy = (/** @type {Load} */ { busy_s_per_s, shedding }) =>
    make("span", shedding ? "bad" : busy_s_per_s > 0.75 ? "warn" : "", percent(busy_s_per_s));
  tabulate(find("workers"), workers, [
    ["worker", "left", (_, index) => workerName(index)],
    [
      `load by phase, 0 to ${(100 * full).toFixed(0)}% of a core`,
      "wide title",
      (worker) => loadBar(worker, full),
    ],
    ["busy", "", busy],
    ["players", "", (worker) => whole(worker.players)],
    [isWorld ? "entities" : "rooms", "", (worker) => whole(isWorld ? worker.entities : worker.rooms)],
    [isWorld ? "ghosts" : "turns/s", "", (worker) => short(isWorld ? worker.ghosts : worker.turns_per_s)],
    ["in/s", "", (worker) => short(worker.rx_packets_per_s)],
    ["out/s", "", (worker) => short(worker.tx_packets_per_s)],
  ]);
  const note = find("workers-note");
  note.replaceChildren(
    total.shedding
      ? make("span", "bad", "overloaded, and shedding detail")
      : "time outside empty polls and waits",
  );
  const keys = Object.entries(total.phase_s_per_s).map(([phase, spent]) =>
    make(
      "span",
      "",
      swatch(PHASE_COLOURS[phase] ?? "grey"),
      `${phase} ${(100 * (spent / total.busy_s_per_s || 0)).toFixed(0)}%`,
    ),
  );
  find("phases").replaceChildren(...keys);
}

/** @param {Status} status */
function showDrops({ drops }) {
  const total = drops.reduce((sum, drop) => sum + drop.total, 0);
  find("drops-note").textContent = total > 0 ? `${whole(total)} since the start` : "none since the start";
  const reason = (/** @type {string} */ name) => {
    const cut = name.indexOf(".") + 1;
    return make("span", "", make("span", "dim", name.slice(0, cut)), make("wbr", ""), name.slice(cut));
  };
  tabulate(find("drops"), drops, [
    ["reason", "wide", (drop) => reason(drop.reason)],
    ["/s", "", (drop) => make("span", drop.per_s > 0 ? "warn" : "dim", short(Math.ceil(drop.per_s)))],
    ["in all", "", (drop) => short(drop.total)],
  ]);
}
