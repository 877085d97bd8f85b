// Kick, drain, checkpoint and capture. The page sends each only once the operator has confirmed it in a dialog.

import { find, make, whole, write } from "./kit.js";
import { ask, request } from "./request.js";

/** @typedef {Record<string, string | number>} Body */

/** The fields of a form. An empty one is left out, so that the server's default applies. @param {HTMLElement} form */
function bodyOf(form) {
  const filled = [...form.querySelectorAll("input")].filter((input) => input.value.trim());
  return Object.fromEntries(
    filled.map((it) => [it.name, it.type === "number" ? it.valueAsNumber : it.value.trim()]),
  );
}

/**
 * Has the button `name` open its dialog, and a confirmation run `act`, which returns what to tell the operator.
 * @param {string} name @param {(body: Body) => Promise<string>} act
 */
function offer(name, act) {
  const [dialog, outcome] = [/** @type {HTMLDialogElement} */ (find(`${name}-dialog`)), find("outcome")];
  find(name).addEventListener("click", () => dialog.showModal());
  dialog.querySelector("[type=button]")?.addEventListener("click", () => dialog.close());
  dialog.addEventListener("submit", async (event) => {
    event.preventDefault();
    dialog.close();
    write("outcome", `Waiting for the ${name}…`);
    const failed = (/** @type {Error} */ { message }) =>
      make("span", "bad", `The ${name} failed: ${message}.`);
    outcome.replaceChildren(await act(bodyOf(dialog)).catch(failed));
  });
}

find("kick").addEventListener("click", () => {
  // One player must not be told the reason that was typed for another.
  find("kick-dialog").querySelector("form")?.reset();
  write("kick-id", find("followed-id").textContent);
  write("kick-name", find("followed-name").textContent);
});
offer("kick", async (body) => {
  const { kicked } = await ask(`clients/${find("kick-id").textContent}/kick`, body);
  return `Kicked client ${kicked}.`;
});
offer("drain", async (body) => {
  const { players, deadline_s } = await ask("drain", body);
  return `The drain has begun. Players: ${whole(players)}. Deadline: ${whole(deadline_s)} s.`;
});
offer("checkpoint", async (body) => `Saved tick ${whole((await ask("checkpoint", body)).tick)}.`);
offer("capture", async (body) => {
  const response = await request("capture", body);
  const [file, link] = [await response.blob(), make("a", "")];
  link.href = URL.createObjectURL(file);
  link.download = `tickmesh-${new Date().toISOString().replace(/[-:]|\.\d+/g, "")}.pcap`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  const limit = response.headers.get("Tickmesh-Ended-By");
  return `Captured ${link.download}: ${whole(file.size)} bytes, up to the limit on ${limit}.`;
});
find("dismiss").addEventListener("click", () => write("outcome", ""));
