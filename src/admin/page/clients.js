// The list of clients, the search, and the one client that the operator follows.

/** @import { Client, Clients } from "./api" */
/** @import { Column } from "./kit.js" */
import {
  explainIn,
  find,
  make,
  millis,
  onChoice,
  percent,
  tabulate,
  whole,
  workerName,
  write,
} from "./kit.js";
import { map } from "./map.js";
import { ask, Failure } from "./request.js";

/** The server lists every client to learn that one is absent, so the page asks for an absent one less often. */
const ABSENT_RETRY_MS = 2_000;

const search = /** @type {HTMLInputElement} */ (find("search"));
const table = find("clients");
let sort = "ping";
/** The newest request for the list. An answer to an older one is dropped. @type {Promise<Clients> | undefined} */
let listing;
/** @type {{client: Client, retryAt: number} | undefined} */
let followed;

/** @param {number} share */
const graded = (share) => make("span", share >= 0.1 ? "warn" : share > 0 ? "" : "dim", percent(share));

/** What the list and the followed client both show. @param {boolean} inRoom @returns {Column<Client>[]} */
const figures = (inRoom) => [
  ["worker", "left", (client) => workerName(client.worker)],
  inRoom
    ? ["room", "", (client) => client.room ?? ""]
    : ["in view", "", (client) => whole(client.visible ?? 0)],
  ["ping", "", (client) => `${millis(client.ping_ms)} ± ${client.jitter_ms.toFixed(0)} ms`],
  ["loss", "", (client) => graded(client.loss)],
  ["choke", "", (client) => graded(client.choke)],
];

/** @type {Column<Client>} */
const ADDRESS = ["address", "left dim", (client) => client.address];

/** @param {Client} client @param {number} index */
function followButton(client, index) {
  // A <bdi> keeps a name's direction marks from reordering what is around it.
  const button = make(
    "button",
    "follow",
    make("span", "id", client.id),
    " ",
    make("bdi", "name", client.name),
  );
  // The list is one stop for the Tab key, and the arrow keys move within it.
  button.tabIndex = index === 0 ? 0 : -1;
  button.ariaCurrent = String(client.id === followed?.client.id);
  button.addEventListener("click", (event) => {
    const hasSelected = event.detail > 0 && getSelection()?.containsNode(button, true) && `${getSelection()}`;
    if (!hasSelected) follow(client);
  });
  return button;
}

/** @param {Clients} list @param {string} text @param {boolean} isAsked */
function showClients({ total, matches, clients }, text, isAsked) {
  const isCut = matches > clients.length;
  const found = `${whole(matches)} of ${whole(total)} match${isCut ? `, ${clients.length} shown` : ""}`;
  const all = isCut ? `the worst ${clients.length} of ${whole(total)}` : `${total} connected`;
  write("clients-note", text ? found : all);
  const inRoom = document.body.dataset.mode === "rooms";
  /** @type {Column<Client>[]} */
  const columns = [
    ["id and name", "wide title", followButton],
    ...(inRoom ? [] : [ADDRESS]),
    ...figures(inRoom),
  ];
  tabulate(table, clients, columns, isAsked);
}

/** @param {boolean} isAsked Whether the operator has asked for another list, which a paused table shows too. */
export async function refreshClients(isAsked = false) {
  const text = search.value.trim();
  const mine = ask(`clients?${new URLSearchParams({ sort, limit: "50", find: text })}`);
  listing = mine;
  await mine.then((list) => listing === mine && showClients(list, text, isAsked), explainIn("clients-note"));
}

/** @param {Client} client @param {boolean} isNew */
function showFollowed(client, isNew) {
  write("followed-id", client.id);
  write("followed-name", client.name);
  write("followed-note", "");
  const position = client.avatar?.position;
  /** @type {Column<Client>[]} */
  const own = client.room
    ? [["seat", "", () => String(client.seat ?? "watches")]]
    : [
        ["snapshots", "", () => `${client.updaterate}/s`],
        ["avatar", "", () => client.avatar?.id ?? ""],
        ["at", "", () => position?.map((metres) => metres.toFixed(1)).join(", ") ?? "no position"],
      ];
  tabulate(find("followed-figures"), [client], [ADDRESS, ...figures(Boolean(client.room)), ...own], isNew);
  find("locate").hidden = !position;
  find("kick").hidden = false;
  map.mark(client);
}

/** @param {Client | undefined} client */
function follow(client) {
  followed = client && { client, retryAt: 0 };
  find("followed").hidden = !client;
  if (client) showFollowed(client, true);
  else map.mark(undefined);
  (client ? find("followed") : search).focus();
  refreshClients(true);
}

export async function refreshFollowed() {
  const asked = followed;
  if (!asked || performance.now() < asked.retryAt) return;
  /** @type {Client | Error} */
  const answer = await ask(`clients/${asked.client.id}`).catch((error) => error);
  if (asked !== followed) return;
  if (!(answer instanceof Error)) return showFollowed(answer, false);
  const isAbsent = answer instanceof Failure && answer.status === 404;
  write("followed-note", isAbsent ? "has left this server" : answer.message);
  if (!isAbsent) return;
  asked.retryAt = performance.now() + ABSENT_RETRY_MS;
  find("locate").hidden = find("kick").hidden = true;
  map.mark(undefined);
}

onChoice(find("sort"), (key) => {
  sort = key;
  refreshClients(true);
});
search.addEventListener("input", () => refreshClients(true));
search.addEventListener("keydown", async ({ key }) => {
  const first = key === "Enter" && (await listing?.catch(() => undefined))?.clients[0];
  if (first) follow(first);
});
table.addEventListener("keydown", (event) => {
  const [buttons, step] = [[...table.querySelectorAll("button")], { ArrowUp: -1, ArrowDown: 1 }[event.key]];
  if (!step) return;
  event.preventDefault();
  buttons[buttons.findIndex((button) => button.matches(":focus")) + step]?.focus();
});
find("unfollow").addEventListener("click", () => follow(undefined));
find("locate").addEventListener("click", () => map.goToMark());
find("copy").addEventListener("click", () => {
  getSelection()?.selectAllChildren(find("followed-id"));
  // Browsers offer `navigator.clipboard` only over HTTPS and on localhost.
  if (document.execCommand("copy")) write("outcome", "Copied the id.");
});
