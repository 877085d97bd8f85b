// The server's state, or why the page has no news of it and since when.

/** @import { Status } from "./api" */
/** @import { Failure } from "./request.js" */
import { find, span, write } from "./kit.js";
import { token } from "./request.js";

/** @type {Record<string, string>} */
const MEANINGS = {
  stalled: "No tick has ended for 5 s or more.",
  draining: "The server denies new players.",
  link_down: "The network device has no link.",
  not_saving: "The state directory is failing, or far behind.",
  not_restored: "Joins wait until a stopped node is restored.",
};

/** @type {{status: Status, at: Date} | undefined} */
let contact;

/** @param {string} state @param {string} label @param {string} notice @param {boolean} isStale */
function show(state, label, notice, isStale) {
  const [asksForToken, wasAsking] = [state === "locked", !token.hidden];
  document.body.dataset.state = state;
  document.body.classList.toggle("stale", isStale);
  write("state", label);
  write("cause", notice);
  find("notice").hidden = !notice;
  token.hidden = !asksForToken;
  if (asksForToken && !wasAsking) token.focus();
  for (const button of document.querySelectorAll("button.acts")) button.toggleAttribute("disabled", isStale);
  const at = isStale && !asksForToken && contact?.at;
  const ago = at ? span((Date.now() - at.getTime()) / 1_000) : "";
  write("contact", at ? `Last contact at ${at.toLocaleTimeString("en-GB")}, ${ago} ago.` : "");
}

/** @param {Status} status */
export function showState(status) {
  contact = { status, at: new Date() };
  const { state, drain_left_s } = status;
  const left = state === "draining" && drain_left_s !== null ? `, ${span(drain_left_s)} left` : "";
  show(state, state.replace("_", " ") + left, MEANINGS[state] ?? "", false);
}

export function showSilence() {
  show("stalled", "stalled", "The server does not answer. It is frozen, or the network to it is down.", true);
}

/** @param {Failure} failure */
export function showFailure({ status, message }) {
  const last = contact?.status;
  if (status === 401) {
    const label = token.value ? "wrong admin token" : "needs the admin token";
    show(
      "locked",
      label,
      "Paste the token from the server's tickmesh-admin.key or --admin-token-file.",
      true,
    );
  } else if (typeof status === "number") {
    show("refused", "refused", `The server refuses the page: ${message}.`, true);
  } else if (status === "timeout") {
    showSilence();
  } else if (last?.drained) {
    show("drained", "drained", "The drain has finished, and the server has exited.", true);
  } else {
    const when = last?.state === "draining" ? " before the drain was seen to finish" : "";
    show("gone", "gone", `The server stopped, crashed or was cut off${when}.`, true);
  }
}
