// `play.js LINK CHROMIUM` plays a running demo by keyboard, and prints what the page then shows.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium, type Page } from "playwright-core";

const [link = "", executablePath = ""] = process.argv.slice(2);
const NAME = "<i>Ada</i>";
const LINE = "<img src=x> héllo";

async function until(what: string, isDone: () => Promise<boolean>): Promise<void> {
  for (const end = Date.now() + 40_000; !(await isDone()); await sleep(100))
    assert(Date.now() < end, `gave up on ${what}`);
}

async function play(page: Page): Promise<void> {
  const text = async (id: string): Promise<string> => (await page.textContent(`#${id}`)) ?? "";
  const numbers = async (id: string): Promise<number[]> =>
    ((await text(id)).match(/[\d.]+/g) ?? []).map(Number);
  const exceeds = async (id: string, least: number): Promise<boolean> =>
    ((await numbers(id))[0] ?? 0) > least;
  const pressUntil = (key: string, what: string, isDone: () => Promise<boolean>): Promise<void> =>
    until(what, async () => {
      await page.keyboard.press(key, { delay: 1_000 });
      return isDone();
    });

  await page.goto(`${link}?${new URLSearchParams({ name: NAME })}`);
  await until("the hero", async () => (await text("name")) === NAME);
  await until(
    "the shards",
    async () => (await text("worker")).startsWith("on worker") && exceeds("players", 1),
  );
  await until("the others", () => exceeds("visible", 0));

  // A wall may be in the way of any one key.
  const [[x = 0, y = 0], keys] = [await numbers("place"), ["w", "d", "s", "a"]];
  await until("a walk", async () => {
    keys.push(keys.shift() ?? "");
    await page.keyboard.press(keys[0] ?? "", { delay: 1_000 });
    const [east = 0, north = 0] = await numbers("place");
    return Math.hypot(east - x, north - y) > 3;
  });
  for (const key of ["Space", "f", "q", "r", "e", "b", "x", "Enter"])
    await page.keyboard.press(key, { delay: 100 });
  await page.keyboard.type(`${LINE}\n`);
  await until("the chat", async () => (await text("lines")).includes(`${NAME} ${LINE}`));
  assert.equal(await page.locator("img, i").count(), 0);
  await pressUntil("t", "the dungeon", async () => (await text("place")).startsWith("dungeon"));

  await page.fill("#latency", "200");
  await page.fill("#loss", "20");
  await until("the lag", async () => (await exceeds("ping", 380)) && exceeds("lost", 5));
  assert.deepEqual(await numbers("mismatches"), [0]);
  const ids = ["players", "ping", "lost", "work", "mismatches"];
  console.log(
    JSON.stringify(Object.fromEntries(await Promise.all(ids.map(async (id) => [id, await text(id)])))),
  );

  await page.addInitScript("delete globalThis.WebTransport");
  await page.reload();
  await until("the notice", async () => (await text("status")).includes("needs WebTransport"));
}

assert.equal(
  (await fetch(`${link}token`, { method: "POST", headers: { Origin: "http://example.com" } })).status,
  403,
);
assert.equal((await fetch(`${link}token?name=${"x".repeat(17)}`, { method: "POST" })).status, 400);
assert.equal((await fetch(`${link}server/main.js`)).status, 404);

const args = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
const browser = await chromium.launch({ executablePath, args });
try {
  const [page, errors] = [await browser.newPage({ viewport: { width: 1024, height: 640 } }), [] as Error[]];
  page.on("pageerror", (error) => errors.push(error));
  await play(page);
  assert.deepEqual(errors, []);
} finally {
  await browser.close();
}
