// The whole world: each worker's shard, and every player in it.

import type { Point } from "./camera.js";
import { fitCanvas } from "./dom.js";
import { type Overview, type Shards, workerColour } from "./shards.js";

const VIEW_RADIUS = 64;

export function drawMinimap({ side, dots }: Overview, shards: Shards, me: Point): void {
  const context = fitCanvas("map");
  const { width, height } = context.canvas;
  const pixel = side / context.canvas.clientWidth;
  context.clearRect(0, 0, width, height);
  context.setTransform(width / side, 0, 0, -height / side, 0, height);
  for (const [worker, places] of dots.entries()) {
    context.fillStyle = `${workerColour(worker)}26`;
    context.fill(shards.areas[worker] ?? new Path2D());
    context.fillStyle = workerColour(worker);
    for (let at = 0; at < places.length; at += 2) {
      context.fillRect((places[at] ?? 0) - pixel, (places[at + 1] ?? 0) - pixel, 1.7 * pixel, 1.7 * pixel);
    }
  }
  context.beginPath();
  for (const { from, to } of shards.edges) {
    context.moveTo(from.x, from.y);
    context.lineTo(to.x, to.y);
  }
  [context.strokeStyle, context.lineWidth] = ["#ffffffb0", pixel];
  context.stroke();
  for (const [radius, fill] of [
    [VIEW_RADIUS, "#ffffff22"],
    [3 * pixel, "#ffffff"],
  ] as const) {
    context.beginPath();
    context.arc(me.x, me.y, radius, 0, 2 * Math.PI);
    context.fillStyle = fill;
    context.fill();
    context.stroke();
  }
}
