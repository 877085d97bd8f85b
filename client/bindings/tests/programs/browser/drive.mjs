// `drive.mjs FOLDER MODE TOKEN` serves the folder on loopback, opens it in Chromium, and prints the page's log up to a
// line in JSON. When the page logs `hide`, its tab goes to the background for 15 s.

import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import puppeteer from "puppeteer-core";
import sirv from "sirv";

const [folder, mode, token] = process.argv.slice(2);
const server = createServer(sirv(folder, { dev: true })).listen(0, "127.0.0.1");
await once(server, "listening");
const browser = await puppeteer.launch({
  executablePath: "/usr/bin/chromium",
  args: ["--no-sandbox", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  // A player's browser slows a hidden tab down.
  ignoreDefaultArgs: [
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
  ],
});
try {
  const page = await browser.newPage();
  const ended = new Promise((resolve, reject) => {
    page.on("pageerror", reject);
    page.on("console", async (line) => {
      if (line.type() !== "log") return;
      console.log(line.text());
      if (line.text().startsWith("{")) resolve();
      if (line.text() !== "hide") return;
      await (await browser.newPage()).bringToFront();
      await sleep(15_000);
      await page.bringToFront();
    });
    setTimeout(reject, 90_000, new Error("the page has not finished")).unref();
  });
  await Promise.all([
    ended,
    page.goto(`http://127.0.0.1:${server.address().port}/?${new URLSearchParams({ mode, token })}`),
  ]);
  // The client's last datagrams leave meanwhile.
  await sleep(200);
} finally {
  await browser.close();
  server.close();
}
