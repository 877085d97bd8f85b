// The last seconds' datagrams, one bar each: those that came above the line, and those that went below it.

import { fitCanvas } from "./dom.js";

const SPAN_MS = 3_000;
/** The most datagrams that are kept, for a tab that draws no frames. */
const KEPT = 1_024;

interface Datagram {
  at: number;
  isIn: boolean;
  bytes: number;
  isLost: boolean;
}

export class Netgraph {
  #datagrams: Datagram[] = [];

  add(isIn: boolean, bytes: number, isLost: boolean): void {
    if (this.#datagrams.push({ at: performance.now(), isIn, bytes, isLost }) > KEPT) this.#datagrams.shift();
  }

  /** The kilobytes a second in one direction. */
  rate(isIn: boolean): number {
    const carried = this.#datagrams.filter((it) => it.isIn === isIn && !it.isLost);
    return carried.reduce((sum, { bytes }) => sum + bytes, 0) / SPAN_MS;
  }

  draw(now: number): void {
    this.#datagrams = this.#datagrams.filter(({ at }) => now - at < SPAN_MS);
    const context = fitCanvas("netgraph");
    const { width, height } = context.canvas;
    const [line, bar] = [Math.round(height * 0.72), Math.max(1, Math.round(width / 150))];
    const tallest = Math.max(300, ...this.#datagrams.map(({ bytes }) => bytes));
    context.clearRect(0, 0, width, height);
    for (const { at, isIn, bytes, isLost } of this.#datagrams) {
      const [x, length] = [
        Math.round(width * (1 - (now - at) / SPAN_MS)) - bar,
        Math.max(2, (line * bytes) / tallest),
      ];
      context.fillStyle = isLost ? "#ff6b6b" : isIn ? "#5cc8ff" : "#4fe3b0";
      context.fillRect(x, isIn ? line - length : line + 2, bar, length);
    }
  }
}
