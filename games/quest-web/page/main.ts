// Joins the game, and runs its frames.

import { connect, type GameClient, type GameNotice, type Hero, type ViewEntity } from "tickmesh-quest";
import { addLine, openChat } from "./chat.js";
import { Controls } from "./controls.js";
import { loadLevel } from "./level.js";
import { drawMinimap } from "./minimap.js";
import { Netgraph } from "./netgraph.js";
import { connectSliders, showHero, showNetwork, showNotice, showWorld } from "./panels.js";
import { Scene } from "./scene.js";
import { type Overview, Shards } from "./shards.js";

/** The clan and the party of the tabs. No bot joins one of so high a number. */
const GROUP = 1_000_000;
const PANEL_PERIOD_MS = 500;
const SLOW_FRAME_MS = 60;

const sleep = (ms: number): Promise<void> => new Promise((wake) => setTimeout(wake, ms));

async function ask(path: string, method: "GET" | "POST"): Promise<Response> {
  const response = await fetch(path, { method, signal: AbortSignal.timeout(10_000) });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

class Game {
  readonly #netgraph = new Netgraph();
  readonly #controls = new Controls((code) => this.#press(code));
  readonly #chat: HTMLInputElement;
  #me: Hero | undefined;
  #others: ViewEntity[] = [];
  #shards: Shards | undefined;
  #lastFrame = performance.now();
  /** The frames since the panels were last written, and the time that those spent in the client. */
  #work = { since: 0, frames: 0, ms: 0 };

  constructor(
    readonly client: GameClient,
    readonly scene: Scene,
  ) {
    this.#chat = openChat(client);
    connectSliders(client);
    client.onDatagram = (direction, bytes, lost) => this.#netgraph.add(direction === "in", bytes, lost);
    client.send({ kind: "JoinClan", value: GROUP });
    client.send({ kind: "JoinParty", value: GROUP });
    addEventListener("wheel", ({ deltaY }) => scene.camera.zoom(1.1 ** Math.sign(deltaY)));
    addEventListener("pagehide", () => client.close());
  }

  async play(): Promise<void> {
    void this.#followServer();
    while (this.#isConnected()) {
      const before = this.#lastFrame;
      this.#frame(await new Promise(requestAnimationFrame));
      // Without a GPU, frames would leave no time for the datagrams, and those would queue up.
      if (this.#lastFrame - before > SLOW_FRAME_MS) await sleep(SLOW_FRAME_MS / 2);
    }
    showNotice(this.client.statusText, true);
  }

  #isConnected(): boolean {
    return this.client.status === "Playing" || this.client.status === "Connecting";
  }

  #frame(now: number): void {
    const { client, scene } = this;
    const input = this.#me ? this.#controls.input(this.#me, this.#others) : client.defaultInput;

    const began = performance.now();
    client.setInput(input);
    if (client.update() > 0) this.#controls.forgetPresses();
    const notices: GameNotice[] = [];
    for (let notice = client.pollNotice(); notice; notice = client.pollNotice()) notices.push(notice);
    const avatar = client.avatar()?.state;
    this.#others = client.entities();
    this.#work.ms += performance.now() - began;
    this.#work.frames++;

    for (const notice of notices) this.#hear(notice, now);
    scene.camera.zoom(2 ** ((this.#controls.axis(["KeyZ"], ["KeyX"]) * (now - this.#lastFrame)) / 700));
    this.#lastFrame = now;
    this.#netgraph.draw(now);
    if (avatar?.kind !== "Hero") return;
    this.#me = avatar;
    scene.draw({
      me: avatar,
      others: this.#others,
      side: client.world()?.side ?? 0,
      shards: this.#shards,
      now,
    });
    showHero(avatar, this.#shards);
    if (now >= this.#work.since + PANEL_PERIOD_MS) {
      showNetwork(client, this.#netgraph, this.#others.length, this.#work.ms / this.#work.frames);
      this.#work = { since: now, frames: 0, ms: 0 };
    }
  }

  #hear(notice: GameNotice, now: number): void {
    if (notice.kind === "Event") this.scene.show(notice.what, now);
    else if (notice.value.kind === "Heard") addLine(notice.value.item0, notice.value.item1);
    else if (notice.value.kind === "Notice") addLine("", notice.value.value);
  }

  #press(code: string): void {
    if (!this.#me || this.client.status !== "Playing") return;
    if (code === "Enter") this.#chat.focus();
    if (code === "KeyT") this.client.send({ kind: "Travel" });
    if (code === "KeyB") {
      const { position, yaw } = this.#me;
      const tile = (metres: number): number => Math.max(0, Math.floor(metres / 2));
      const [column, row] = [tile(position.x + 3.5 * Math.cos(yaw)), tile(position.y + 3.5 * Math.sin(yaw))];
      this.client.send({ kind: "BuildWall", column, row });
    }
  }

  /** Keeps the shards and the server's figures fresh. The game goes on without them. */
  async #followServer(): Promise<void> {
    while (this.#isConnected()) {
      const answer = document.hidden ? undefined : await ask("overview", "GET").catch(console.warn);
      const overview: Overview | undefined = await answer?.json();
      if (overview && this.#me) {
        if (this.#shards?.ranges.edition !== overview.ranges.edition)
          this.#shards = new Shards(overview.ranges);
        showWorld(overview);
        drawMinimap(overview, this.#shards, this.#me.position);
      }
      await sleep(PANEL_PERIOD_MS);
    }
  }
}

try {
  const scene = new Scene(await loadLevel("village"), await loadLevel("dungeon"));
  const token = await (await ask(`token${location.search}`, "POST")).text();
  const game = new Game(await connect({ token, config: { audit: 1 } }), scene);
  showNotice("", false);
  await game.play();
} catch (error) {
  showNotice(error instanceof Error ? error.message : String(error), true);
}
