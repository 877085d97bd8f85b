// Asks the server, and hands each answer to its panel. A page that is hidden asks nothing.

/** @import { Status } from "./api" */
import { find, onChoice } from "./kit.js";
import { MapView } from "./map.js";
import { showNodes } from "./nodes.js";
import { showClients, showState, showStatus } from "./panels.js";
import { showRooms } from "./rooms.js";

const token = /** @type {HTMLInputElement} */ (find("token"));
const map = new MapView();
/** @type {Status | undefined} */
let status;
let sort = "ping";
let isRefused = false;

/** Takes the token from a link, and out of the address bar. The tab keeps it, so that a reload needs no typing. */
function takeToken() {
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  if (linked) {
    sessionStorage.setItem("token", linked);
    history.replaceState(null, "", location.pathname);
  }
  token.value = sessionStorage.getItem("token") ?? "";
}

/** @param {string} path */
async function ask(path) {
  // A header cannot hold other characters, and neither can a token.
  const headers = { Authorization: `Bearer ${token.value.replace(/[^!-~]/g, "")}` };
  const response = await fetch(`api/v1/${path}`, { headers, signal: AbortSignal.timeout(8_000) });
  const answer = await response.json();
  isRefused = response.status === 401;
  token.hidden = !isRefused;
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** Writes why a panel has no news in its heading. @param {string} id */
const explainIn = (id) => (/** @type {Error} */ error) => {
  find(id).textContent = error.message;
};

async function refreshStatus() {
  isRefused = false;
  /** @type {Status | undefined} */
  const next = await ask("status").catch(() => undefined);
  if (!next || next.uptime_s < (status?.uptime_s ?? 0)) map.reset();
  status = next;
  if (isRefused) return showState("locked", token.value ? "wrong admin token" : "needs the admin token");
  if (!status) return showState("unreachable");
  find("world").hidden = status.mode !== "world";
  find("rooms").hidden = status.mode === "world";
  showStatus(status);
  showNodes(status.mesh);
}

async function refreshMap() {
  if (status?.mode === "world") await ask("map").then((sample) => map.show(sample), explainIn("map-note"));
}

async function refreshPlayers() {
  if (!status) return;
  const isWorld = status.mode === "world";
  await ask(`clients?sort=${sort}&limit=50`).then(
    (list) => showClients(list, isWorld),
    explainIn("clients-note"),
  );
  if (!isWorld) await ask("rooms?sort=ping&limit=240").then(showRooms, explainIn("rooms-note"));
}

/** Runs `refresh` at most once in `period` ms, and never twice at a time. @param {number} period @param {() => Promise<void>} refresh */
async function repeat(period, refresh) {
  for (;;) {
    const pause = new Promise((resume) => setTimeout(resume, period));
    if (!document.hidden) await refresh().catch(reportError);
    await pause;
  }
}

onChoice(find("sort"), (key) => {
  sort = key;
  refreshPlayers();
});
token.addEventListener("input", () => sessionStorage.setItem("token", token.value));
addEventListener("hashchange", takeToken);
takeToken();
await refreshStatus();
repeat(500, refreshStatus);
repeat(250, refreshMap);
repeat(2_000, refreshPlayers);
