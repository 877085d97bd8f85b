// Which worker owns what, from the admin API's map.

import type { Point } from "./camera.js";

/** What the demo's web server passes on of the admin API. */
export interface Overview {
  players: number;
  entities: number;
  tickHz: number;
  tickP99Ms: number;
  handoffsPerS: number;
  side: number;
  /** `runs` has pairs: twice the owner, plus one in a border band; then how many such squares follow each other. */
  ranges: { edition: number; across: number; square_m: number; runs: number[] };
  /** For each worker, its players' x and y in turn. */
  dots: number[][];
}

const COLOURS = ["#5cc8ff", "#ffc857", "#ff7eb6", "#b69cff", "#4fe3b0", "#ff9466", "#c6e85c", "#8fa8ff"];

export function workerColour(worker: number): string {
  return COLOURS[worker % COLOURS.length] ?? "#ffffff";
}

/** One square's side on a border, with the workers to its left and to its right. */
export interface Edge {
  from: Point;
  to: Point;
  left: number;
  right: number;
}

export class Shards {
  readonly edges: Edge[] = [];
  /** Each worker's squares. */
  readonly areas: Path2D[] = [];
  readonly #owners: number[] = [];

  constructor(readonly ranges: Overview["ranges"]) {
    const { across, square_m: side, runs } = ranges;
    for (let run = 0; run < runs.length; run += 2) {
      for (let left = runs[run + 1] ?? 0; left > 0; left--) this.#owners.push((runs[run] ?? 0) >> 1);
    }
    for (const [index, owner] of this.#owners.entries()) {
      const from = { x: (index % across) * side, y: Math.floor(index / across) * side, z: 0 };
      const [west = owner, south = owner] = [
        from.x > 0 ? this.#owners[index - 1] : owner,
        this.#owners[index - across],
      ];
      if (west !== owner)
        this.edges.push({ from, to: { ...from, y: from.y + side }, left: west, right: owner });
      if (south !== owner)
        this.edges.push({ from, to: { ...from, x: from.x + side }, left: owner, right: south });
      this.areas[owner] ??= new Path2D();
      this.areas[owner].rect(from.x, from.y, side, side);
    }
  }

  ownerAt({ x, y }: Point): number {
    const { across, square_m: side } = this.ranges;
    const line = (metres: number): number => Math.min(across - 1, Math.max(0, Math.floor(metres / side)));
    return this.#owners[line(y) * across + line(x)] ?? 0;
  }
}
