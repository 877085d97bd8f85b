// The world map. Entities glide from one sample to the next; the ground is drawn only when it changes.

/** @import { WorldMap } from "./api" */
import { blank, DIM, find, make, onChoice, penOf, roundUp, short, whole, workerColour } from "./kit.js";
import { Territory } from "./territory.js";

/** @typedef {{x: number, y: number, fromX: number, fromY: number, isPlayer: boolean}} Dot */

const RIPPLE_MS = 1_400;
const FRAME_MS = 30;
const DENSITY_BINS = 48;
/** From no entities to the most. */
const HEAT = [
  [12, 14, 24],
  [59, 22, 104],
  [150, 44, 127],
  [232, 88, 96],
  [253, 170, 116],
  [252, 250, 200],
];
const TURN = 2 * Math.PI;

export class MapView {
  #canvas = /** @type {HTMLCanvasElement} */ (find("map"));
  #ground = make("canvas", "");
  #heat = Object.assign(make("canvas", ""), { width: DENSITY_BINS, height: DENSITY_BINS });
  #isStill = matchMedia("(prefers-reduced-motion: reduce)");
  /** What the ground was last drawn for. */
  #groundKey = "";
  #layer = "entities";
  /** The centre, as shares of the side, and the magnification. */
  #view = { x: 0.5, y: 0.5, zoom: 1 };
  /** @type {{x: number, y: number} | undefined} In pixels. */
  #pointer;
  /** @type {{map: WorldMap, territory: Territory, at: number, gap: number} | undefined} */
  #sample;
  /** @type {Map<number, Dot>[]} By worker and id. */
  #dots = [];
  /** @type {{x: number, y: number, to: number, at: number}[]} */
  #ripples = [];
  #drawn = 0;

  constructor() {
    const canvas = this.#canvas;
    onChoice(find("layers"), (layer) => {
      this.#layer = layer;
    });
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.#zoom(event.offsetX, event.offsetY, 2 ** (-event.deltaY / (event.deltaMode ? 10 : 300)));
    });
    canvas.addEventListener("dblclick", () => this.#zoom(0, 0, 0));
    canvas.addEventListener("pointermove", (event) => {
      const [last, size] = [this.#pointer, this.#size()];
      this.#pointer = { x: event.offsetX, y: event.offsetY };
      if (event.buttons && last) this.#pan((last.x - event.offsetX) / size, (last.y - event.offsetY) / size);
    });
    canvas.addEventListener("pointerleave", () => {
      this.#pointer = undefined;
    });
    requestAnimationFrame((now) => this.#frame(now));
  }

  /** Forgets the world, which may be another one when the server is back. */
  reset() {
    [this.#sample, this.#dots, this.#groundKey] = [undefined, [], ""];
  }

  /** @param {WorldMap} map */
  show(map) {
    const [now, last] = [performance.now(), this.#sample];
    const territory =
      last?.territory.edition === map.ranges.edition ? last.territory : new Territory(map.ranges);
    const gap = Math.min(now - (last?.at ?? now), 1_000);
    const [known, progress] = [new Map(this.#dots.flatMap((dots) => [...dots])), this.#progress(now)];
    this.#dots = map.shards.map(({ dots }) => {
      /** @type {Map<number, Dot>} */
      const shard = new Map();
      for (let at = 0; at < dots.length; at += 4) {
        const [id = 0, x = 0, y = 0, isPlayer] = dots.slice(at, at + 4);
        const old = known.get(id);
        // What has jumped is not shown on its way.
        const glides = old && Math.hypot(x - old.x, y - old.y) < map.view_radius_m / 3;
        const [fromX, fromY] = glides ? between(old, progress) : [x, y];
        shard.set(id, { x, y, fromX, fromY, isPlayer: isPlayer === 1 });
      }
      return shard;
    });
    this.#ripples = this.#ripples.filter((ripple) => now - ripple.at < RIPPLE_MS);
    map.shards.forEach(({ handoffs }, worker) => {
      const seen = last ? (last.map.shards[worker]?.handoffs.at(-1)?.[0] ?? -1) : Infinity;
      const news = handoffs.filter(([number]) => number > seen);
      this.#ripples.push(
        ...news.map(([, x, y, to], place) => ({ x, y, to, at: now + (gap * place) / news.length })),
      );
    });
    this.#sample = { map, territory, at: now, gap };

    const count = this.#dots.reduce((sum, dots) => sum + dots.size, 0);
    const what = map.stride > 1 ? `1 in ${map.stride} of about ${short(count * map.stride)}` : whole(count);
    const peak = this.#layer === "density" ? `, up to ${short(this.#heatUp(map))} a hectare` : "";
    find("map-note").textContent = `${whole(map.side_m)} m across · ${what} entities${peak}`;
  }

  /** The world's side in pixels. */
  #size() {
    return (
      Math.max(1, Math.min(this.#canvas.clientWidth - 24, this.#canvas.clientHeight - 2)) * this.#view.zoom
    );
  }

  /** @param {number} x @param {number} y */
  #pan(x, y) {
    const [view, edge] = [this.#view, 0.5 / this.#view.zoom];
    view.x = Math.min(Math.max(view.x + x, edge), 1 - edge);
    view.y = Math.min(Math.max(view.y + y, edge), 1 - edge);
  }

  /** Zooms about a pixel. @param {number} x @param {number} y @param {number} factor */
  #zoom(x, y, factor) {
    const before = this.#size();
    this.#view.zoom = Math.min(Math.max(this.#view.zoom * factor, 1), 64);
    const shift = 1 / before - 1 / this.#size();
    this.#pan((x - this.#canvas.clientWidth / 2) * shift, (y - this.#canvas.clientHeight / 2) * shift);
  }

  /** @param {number} now */
  #progress(now) {
    const sample = this.#sample;
    return sample?.gap && !this.#isStill.matches
      ? Math.min(Math.max((now - sample.at) / sample.gap, 0), 1)
      : 1;
  }

  /** Paints the density, and returns its peak in entities a hectare. @param {WorldMap} map */
  #heatUp(map) {
    const bins = new Float32Array(DENSITY_BINS ** 2);
    // Each entity is spread over nine bins, so that a sparse world shows as density and not as noise.
    for (const { x, y } of this.#dots.flatMap((dots) => [...dots.values()])) {
      const [column = 0, row = 0] = [x, y].map((it) => Math.floor((it / map.side_m) * DENSITY_BINS));
      const clamp = (/** @type {number} */ line) => Math.min(Math.max(line, 0), DENSITY_BINS - 1);
      for (const down of [-1, 0, 1]) {
        for (const right of [-1, 0, 1]) {
          const bin = clamp(row + down) * DENSITY_BINS + clamp(column + right);
          bins[bin] = (bins[bin] ?? 0) + ((2 - Math.abs(down)) * (2 - Math.abs(right))) / 16;
        }
      }
    }
    const [peak, image] = [Math.max(...bins), new ImageData(DENSITY_BINS, DENSITY_BINS)];
    bins.forEach((count, bin) => {
      const heat = (count / (peak || 1)) * (HEAT.length - 1);
      const [cold = [], hot = cold] = HEAT.slice(Math.floor(heat));
      const mixed = cold.map((from, channel) => from + ((hot[channel] ?? from) - from) * (heat % 1));
      image.data.set([...mixed, 255], 4 * bin);
    });
    penOf(this.#heat).putImageData(image, 0, 0);
    return (peak * map.stride * 10_000) / (map.side_m / DENSITY_BINS) ** 2;
  }

  /** @param {number} now */
  #frame(now) {
    requestAnimationFrame((next) => this.#frame(next));
    if (!this.#sample || now - this.#drawn < FRAME_MS || this.#canvas.clientHeight === 0) return;
    this.#drawn = now;
    const [{ map, territory }, { pen, width, height }, size] = [
      this.#sample,
      blank(this.#canvas),
      this.#size(),
    ];
    const scale = size / map.side_m;
    const toScreen = new DOMMatrix([
      scale,
      0,
      0,
      scale,
      width / 2 - this.#view.x * size,
      height / 2 - this.#view.y * size,
    ]);
    const key = `${territory.edition} ${toScreen} ${this.#canvas.width} ${this.#canvas.height} ${this.#layer}`;
    if (key !== this.#groundKey)
      drawGround(
        blank(this.#ground, this.#canvas).pen,
        territory,
        toScreen,
        size,
        this.#layer === "entities",
      );
    this.#groundKey = key;
    pen.imageSmoothingQuality = "high";
    if (this.#layer === "density") pen.drawImage(this.#heat, toScreen.e, toScreen.f, size, size);
    pen.drawImage(this.#ground, 0, 0, width, height);
    if (this.#layer === "entities") this.#drawDots(pen, toScreen, this.#progress(now));
    this.#drawRipples(pen, toScreen, now);
    drawLabels(pen, territory, toScreen);
    drawScale(pen, scale, Math.max(toScreen.e, 0) + 10, Math.min(toScreen.f + size, height) - 10);
    this.#drawPointer(pen, map, territory, toScreen);
  }

  /** @param {CanvasRenderingContext2D} pen @param {DOMMatrix} toScreen @param {number} progress */
  #drawDots(pen, { a: scale, e: left, f: top }, progress) {
    const count = this.#dots.reduce((sum, dots) => sum + dots.size, 1);
    const radius = Math.min(Math.max((0.11 * this.#size()) / Math.sqrt(count), 1.2), 3);
    this.#dots.forEach((dots, worker) => {
      pen.fillStyle = workerColour(worker);
      for (const dot of dots.values()) {
        const [worldX, worldY] = between(dot, progress);
        const [x, y] = [left + worldX * scale, top + worldY * scale];
        pen.globalAlpha = dot.isPlayer ? 1 : 0.55;
        pen.beginPath();
        if (dot.isPlayer) pen.arc(x, y, radius, 0, TURN);
        else pen.rect(x - radius / 2, y - radius / 2, radius, radius);
        pen.fill();
      }
    });
  }

  /** @param {CanvasRenderingContext2D} pen @param {DOMMatrix} toScreen @param {number} now */
  #drawRipples(pen, toScreen, now) {
    pen.lineWidth = 1.5;
    for (const ripple of this.#ripples.filter(({ at }) => now >= at && now < at + RIPPLE_MS)) {
      const [age, { x, y }] = [(now - ripple.at) / RIPPLE_MS, toScreen.transformPoint(ripple)];
      [pen.globalAlpha, pen.strokeStyle] = [1 - age, workerColour(ripple.to)];
      pen.beginPath();
      pen.arc(x, y, this.#isStill.matches ? 7 : 3 + 10 * Math.sqrt(age), 0, TURN);
      pen.stroke();
    }
    pen.globalAlpha = 1;
  }

  /**
   * Shows how far a player at the pointer would see.
   * @param {CanvasRenderingContext2D} pen @param {WorldMap} map @param {Territory} territory @param {DOMMatrix} toScreen
   */
  #drawPointer(pen, map, territory, toScreen) {
    const [pointer, note] = [this.#pointer, find("pointer")];
    const { x, y } = toScreen.inverse().transformPoint(pointer);
    const isInside = pointer && Math.min(x, y) >= 0 && Math.max(x, y) <= map.side_m;
    const text = isInside
      ? `${Math.floor(x)}, ${Math.floor(y)} · worker ${territory.ownerAt(x, y)}`
      : "scroll to zoom";
    if (note.textContent !== text) note.textContent = text;
    if (!isInside) return;
    const radius = map.view_radius_m * toScreen.a;
    [pen.strokeStyle, pen.fillStyle, pen.lineWidth, pen.textAlign] = ["#e3e8f0aa", "#e3e8f0", 1, "center"];
    pen.setLineDash([3, 4]);
    pen.beginPath();
    pen.arc(pointer.x, pointer.y, radius, 0, TURN);
    pen.stroke();
    pen.fillText(`view, ${whole(map.view_radius_m)} m`, pointer.x, pointer.y - radius - 9);
  }
}

/** @param {Dot} dot @param {number} progress @returns {[number, number]} */
function between({ x, y, fromX, fromY }, progress) {
  return [fromX + (x - fromX) * progress, fromY + (y - fromY) * progress];
}

/**
 * @param {CanvasRenderingContext2D} pen @param {Territory} territory @param {DOMMatrix} toScreen
 * @param {number} size @param {boolean} isTinted
 */
function drawGround(pen, territory, toScreen, size, isTinted) {
  const placed = (/** @type {Path2D} */ shape) => {
    const path = new Path2D();
    path.addPath(shape, toScreen);
    return path;
  };
  const [hatching, reach] = [new Path2D(), pen.canvas.width + pen.canvas.height];
  for (let x = 0; x < reach; x += 7) {
    hatching.moveTo(x, 0);
    hatching.lineTo(0, x);
  }
  pen.roundRect(toScreen.e, toScreen.f, size, size, 4);
  pen.clip();
  for (const [worker, { land, band }] of territory.shards) {
    pen.save();
    [pen.fillStyle, pen.strokeStyle, pen.globalAlpha] = [workerColour(worker), workerColour(worker), 0.11];
    if (isTinted) pen.fill(placed(land));
    pen.clip(placed(band));
    pen.globalAlpha = 0.2;
    pen.stroke(hatching);
    pen.restore();
  }
  [pen.strokeStyle, pen.lineCap] = ["#c3ccdb", "square"];
  pen.stroke(placed(territory.borders));
}

/** @param {CanvasRenderingContext2D} pen @param {Territory} territory @param {DOMMatrix} toScreen */
function drawLabels(pen, territory, toScreen) {
  [pen.textAlign, pen.textBaseline] = ["center", "middle"];
  for (const [worker, shard] of territory.shards) {
    // A range in two pieces may have its centre in neither.
    if (territory.ownerAt(shard.x, shard.y) !== worker) continue;
    const { x, y } = toScreen.transformPoint(shard);
    pen.fillStyle = workerColour(worker);
    pen.beginPath();
    pen.roundRect(x - 10, y - 9, 20, 18, 4);
    pen.fill();
    pen.fillStyle = "#0a0d12";
    pen.fillText(String(worker), x, y + 0.5);
  }
}

/** @param {CanvasRenderingContext2D} pen @param {number} scale @param {number} x @param {number} y */
function drawScale(pen, scale, x, y) {
  const metres = roundUp(45 / scale);
  pen.fillStyle = "#0a0d12d0";
  pen.beginPath();
  pen.roundRect(x - 4, y - 20, metres * scale + 12, 24, 4);
  pen.fill();
  [pen.fillStyle, pen.textAlign] = [DIM, "left"];
  pen.fillRect(x + 2, y - 3, metres * scale, 2);
  pen.fillText(`${metres} m`, x + 2, y - 11);
}
