// The figures and the sliders around the scene.

import type { GameClient, Hero } from "tickmesh-quest";
import { element, setText } from "./dom.js";
import type { Netgraph } from "./netgraph.js";
import { type Overview, type Shards, workerColour } from "./shards.js";

export function connectSliders(client: GameClient): void {
  const [latency, loss] = [element("latency", HTMLInputElement), element("loss", HTMLInputElement)];
  const apply = (): void => {
    client.impair = { latencyMs: latency.valueAsNumber, loss: loss.valueAsNumber / 100 };
    setText("latency-text", `${latency.value} ms each way`);
    setText("loss-text", `${loss.value}% each way`);
  };
  for (const slider of [latency, loss]) {
    slider.addEventListener("input", apply);
    // After a drag, the arrow keys walk again.
    slider.addEventListener("pointerup", () => slider.blur());
  }
  apply();
}

export function showWorld({ players, entities, tickHz, tickP99Ms, handoffsPerS, dots }: Overview): void {
  setText("players", players.toLocaleString("en"));
  setText("entities", entities.toLocaleString("en"));
  setText("tick", `${tickP99Ms.toFixed(1)} ms`);
  setText("workers", `${dots.length} workers, ${tickHz} Hz`);
  setText("handoffs", `${Math.round(handoffsPerS)} handoffs/s`);
}

export function showHero({ name, health, layer, position }: Hero, shards: Shards | undefined): void {
  const worker = shards?.ownerAt(position);
  setText("name", name);
  setText("place", `${layer ? "dungeon" : "villages"} ${position.x.toFixed(0)}, ${position.y.toFixed(0)}`);
  setText("worker", worker === undefined ? "" : `on worker ${worker}`);
  element("worker", HTMLElement).style.color = workerColour(worker ?? 0);
  element("health", HTMLProgressElement).value = health;
}

/** `workMs` is the mean time that a frame has spent in the client. */
export function showNetwork(client: GameClient, netgraph: Netgraph, visible: number, workMs: number): void {
  const { pingMs, lossIn, mispredictions, stateMismatches } = client.stats();
  setText("ping", `${pingMs.toFixed(0)} ms`);
  setText("visible", String(visible));
  setText("work", `${workMs.toFixed(2)} ms`);
  setText("in", `in ${netgraph.rate(true).toFixed(1)} kB/s`);
  setText("out", `out ${netgraph.rate(false).toFixed(1)} kB/s`);
  setText("lost", `lost ${(100 * lossIn).toFixed(0)}%`);
  setText("corrections", `${mispredictions} corrections`);
  setText("mismatches", `${stateMismatches} mismatches`);
}

/** Shows `text` in the middle of the page, or with none hides the last. */
export function showNotice(text: string, isFinal: boolean): void {
  setText("status", text);
  element("notice", HTMLElement).hidden = !text;
  element("again", HTMLAnchorElement).hidden = !isFinal;
}
