// Asks the server, and hands each answer to its panel. A page that is hidden asks nothing, except during a drain.

/** @import { Status } from "./api" */
import "./actions.js";
import "./profile.js";
import { refreshClients, refreshFollowed } from "./clients.js";
import { explainIn } from "./kit.js";
import { map } from "./map.js";
import { showNodes } from "./nodes.js";
import { showStatus } from "./panels.js";
import { ask } from "./request.js";
import { showRooms } from "./rooms.js";
import { showFailure, showSilence, showState } from "./state.js";

/** A server that leaves a request for its status unanswered for this long is shown as stalled. */
const SILENCE_MS = 2_000;

/** @type {Status | undefined} */
let status;

async function refreshStatus() {
  const silence = setInterval(showSilence, SILENCE_MS);
  /** @type {Status | undefined} */
  const next = await ask("status").catch(showFailure);
  clearInterval(silence);
  if (next && next.uptime_s < (status?.uptime_s ?? Infinity)) map.reset();
  status = next;
  if (!status) return;
  document.body.dataset.mode = status.mode === "world" ? "world" : "rooms";
  showState(status);
  showStatus(status);
  showNodes(status.mesh);
  map.mesh = status.mesh;
}

async function refreshMap() {
  if (status?.mode === "world") await ask("map").then((sample) => map.show(sample), explainIn("map-note"));
}

async function refreshLists() {
  await refreshClients();
  if (status?.mode !== "world")
    await ask("rooms?sort=ping&limit=240").then(showRooms, explainIn("rooms-note"));
}

/**
 * Runs `refresh` at most once in `period` ms, and never twice at a time.
 * @param {number} period @param {() => Promise<void>} refresh @param {() => unknown} isWanted
 */
async function repeat(period, refresh, isWanted = () => status && !document.hidden) {
  for (;;) {
    const isDue = isWanted();
    const pause = new Promise((resume) => setTimeout(resume, isDue ? period : 100));
    if (isDue) await refresh().catch(reportError);
    await pause;
  }
}

repeat(500, refreshStatus, () => !document.hidden || status?.state === "draining");
repeat(250, refreshMap);
repeat(500, refreshFollowed);
repeat(2_000, refreshLists);
