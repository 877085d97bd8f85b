// The demo's web server, on loopback. It serves the page, issues connect tokens, and reads the admin API for the page,
// so that neither the token key nor the admin token reaches a browser.

import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { promisify } from "node:util";
import type { Overview } from "../page/shards.js";

const [tickmesh, gameAddress, adminUrl, port] = process.argv.slice(2) as (string | undefined)[];
if (!tickmesh || !gameAddress || !adminUrl || !port) {
  console.error("usage, in the game server's folder: main.js TICKMESH GAME_ADDRESS ADMIN_URL PORT");
  process.exit(2);
}

const ROOT = new URL("../../", import.meta.url);
/** The paths that name a file, each with the folder that they start in. */
const FILES: [RegExp, string][] = [
  [/^\/(index\.html|style\.css|client\/dist\/[\w-]+\.(js|wasm))$/, "."],
  [/^\/page\/[\w-]+\.js$/, "dist"],
  [/^\/levels\/\w+\.obj$/, "../quest"],
];
const TYPES: Record<string, string> = {
  html: "text/html",
  css: "text/css",
  js: "text/javascript",
  wasm: "application/wasm",
};
const TIMEOUT_MS = 5_000;
/** The bytes of a hero's name. */
const NAME_BYTES = 16;

type Answer = [status: number, body: string | Buffer, type?: string | undefined];

let players = 0;

const issueToken = async (name: string): Promise<Answer> => {
  if (Buffer.byteLength(name) > NAME_BYTES || /\p{Cc}/u.test(name)) {
    return [400, `a name has at most ${NAME_BYTES} bytes, and no control characters`];
  }
  const id = ++players;
  const flags = [`--server=${gameAddress}`, `--client-id=${id}`, `--user-data=${name || `Player ${id}`}`];
  const { stdout } = await promisify(execFile)(tickmesh, ["token", ...flags], { timeout: TIMEOUT_MS });
  return [200, stdout.trim()];
};

async function askAdmin<T>(path: string): Promise<T> {
  const headers = { Authorization: `Bearer ${(await readFile("tickmesh-admin.key", "utf8")).trim()}` };
  const response = await fetch(`${adminUrl}api/v1/${path}`, {
    headers,
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (!response.ok) throw new Error(`the admin API answered ${response.status}`);
  return response.json();
}

interface Status {
  real_tick_hz: number;
  tick_p99_ms: number;
  total: { players: number; entities: number; handoffs_per_s: number };
}

interface WorldMap {
  side_m: number;
  ranges: Overview["ranges"];
  /** In fours: id, x, y, and 1 for a player. */
  shards: { dots: number[] }[];
}

async function overview(): Promise<Overview> {
  const [status, map] = await Promise.all([askAdmin<Status>("status"), askAdmin<WorldMap>("map")]);
  return {
    players: status.total.players,
    entities: status.total.entities,
    tickHz: Math.round(status.real_tick_hz),
    tickP99Ms: status.tick_p99_ms,
    handoffsPerS: status.total.handoffs_per_s,
    side: map.side_m,
    ranges: map.ranges,
    dots: map.shards.map(({ dots }) =>
      dots.filter((_, at) => (at % 4 === 1 || at % 4 === 2) && dots[at | 3]),
    ),
  };
}

async function answer({ method, url, headers, socket }: IncomingMessage): Promise<Answer> {
  // Another site may name this port, or point a name of its own at loopback.
  const { host, origin = `http://${host}` } = headers;
  const isOwn = ["127.0.0.1", "localhost"].some((name) => host === `${name}:${socket.localPort}`);
  if (!isOwn || origin !== `http://${host}`) return [403, "only the demo's own page may ask"];
  const { pathname, searchParams } = new URL(url ?? "/", origin);
  if (method === "POST" && pathname === "/token") return issueToken(searchParams.get("name") ?? "");
  if (method === "GET" && pathname === "/overview")
    return [200, JSON.stringify(await overview()), "application/json"];
  const path = pathname === "/" ? "/index.html" : pathname;
  const folder = FILES.find(([pattern]) => method === "GET" && pattern.test(path))?.[1];
  const file = folder && (await readFile(new URL(folder + path, ROOT)).catch(() => undefined));
  return file ? [200, file, TYPES[path.split(".").pop() ?? ""]] : [404, "there is no such page"];
}

const server = createServer(async (request, response) => {
  const [status, body, type = "text/plain"] = await answer(request).catch(
    (error): Answer => [502, String(error)],
  );
  response.writeHead(status, {
    "Content-Type": type,
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
  });
  response.end(body);
});
server.maxConnections = 64;
server.on("error", (error) => {
  console.error(`error: cannot serve the page: ${error.message}`);
  process.exit(1);
});
server.listen(Number(port), "127.0.0.1", () => {
  console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}/`);
});
