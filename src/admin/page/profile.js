// The profiler: bytes by kind and field, and time by kind and callback.

/** @import { Profile } from "./api" */
import { explainIn, find, make, megabits, millis, percent, short, tabulate, write } from "./kit.js";
import { ask } from "./request.js";

const duration = /** @type {HTMLInputElement} */ (find("profile-seconds"));
let isRunning = false;

/** @param {string} kind @param {string} part */
const source = (kind, part) => make("span", "", make("span", "dim", kind), " ", part);

/** @param {number} part @param {number} total */
function share(part, total) {
  const [cell, value] = [make("div", "share"), total > 0 ? part / total : 0];
  cell.style.backgroundSize = `${100 * value}%`;
  cell.append(percent(value));
  return cell;
}

/** @param {Profile} profile */
function showProfile({ seconds, bytes, device_bytes, time, busy_s }) {
  const [sent, busy] = [megabits(device_bytes / seconds), (busy_s / seconds).toFixed(2)];
  write("profile-note", `over ${seconds.toFixed(1)} s: ${sent} sent, ${busy} cores busy`);
  tabulate(
    find("profile-bytes"),
    bytes,
    [
      ["kind and field", "wide", (row) => source(row.kind, row.field)],
      ["bytes/s", "", (row) => short(row.bytes / seconds)],
      ["share", "", (row) => share(row.bytes, device_bytes)],
    ],
    true,
  );
  tabulate(
    find("profile-time"),
    time,
    [
      ["kind and callback", "wide", (row) => source(row.kind, row.callback)],
      ["ms/s", "", (row) => millis((1_000 * row.seconds) / seconds)],
      ["share", "", (row) => share(row.seconds, busy_s)],
    ],
    true,
  );
}

find("profile-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (isRunning) return;
  isRunning = true;
  write("profile-note", `profiling for ${duration.value} s…`);
  await ask("profile", { seconds: duration.valueAsNumber }).then(showProfile, explainIn("profile-note"));
  isRunning = false;
});
