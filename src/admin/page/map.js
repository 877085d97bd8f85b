// The world map. Entities glide from one sample to the next; the ground is drawn only when it changes.

/** @import { Client, Mesh, WorldMap } from "./api" */
import {
  blank,
  DIM,
  drawTag,
  find,
  make,
  onChoice,
  penOf,
  roundUp,
  short,
  whole,
  workerColour,
  write,
} from "./kit.js";
import { drawOtherNodes, nodeAt } from "./nodes.js";
import { Territory } from "./territory.js";
import { Viewport } from "./viewport.js";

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

class MapView {
  #canvas = /** @type {HTMLCanvasElement} */ (find("map"));
  #ground = make("canvas", "");
  #heat = Object.assign(make("canvas", ""), { width: DENSITY_BINS, height: DENSITY_BINS });
  #isStill = matchMedia("(prefers-reduced-motion: reduce)");
  /** What the ground was last drawn for. */
  #groundKey = "";
  /** @type {ReturnType<typeof drawOtherNodes>} */
  #nodeTags = [];
  #layer = "entities";
  #viewport = new Viewport(this.#canvas);
  /** The followed player. `id` is its dot's. @type {{id: number, x: number, y: number, label: string} | undefined} */
  #mark;
  /** @type {Mesh | undefined} */
  mesh;
  /** @type {{map: WorldMap, territory: Territory, at: number, gap: number} | undefined} */
  #sample;
  /** @type {Map<number, Dot>[]} By worker and id. */
  #dots = [];
  /** @type {{x: number, y: number, to: number, at: number}[]} */
  #ripples = [];
  #drawn = 0;

  constructor() {
    onChoice(find("layers"), (layer) => {
      this.#layer = layer;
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

  /** Marks a player's avatar, which a sample of a large world may lack. @param {Client | undefined} client */
  mark(client) {
    this.#mark = undefined;
    if (!client?.avatar?.position) return;
    const [x, y] = client.avatar.position;
    this.#mark = {
      id: Number(BigInt.asUintN(32, BigInt(`0x${client.avatar.id}`))),
      x,
      y,
      label: client.name || client.id,
    };
  }

  /** Zooms in on the marked player, and keeps that player in the centre. */
  goToMark() {
    const map = this.#sample?.map;
    if (map) this.#viewport.track(Math.max(3, map.side_m / (3 * map.view_radius_m)));
    this.#canvas.focus();
  }

  /** Where the marked player is drawn, in metres. @param {number} progress */
  #placeMark(progress) {
    const mark = this.#mark;
    const dot = mark && this.#dots.find((dots) => dots.has(mark.id))?.get(mark.id);
    if (!dot) return mark;
    const [x, y] = between(dot, progress);
    return { ...mark, x, y };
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
    const [{ map, territory }, { pen, width, height }] = [this.#sample, blank(this.#canvas)];
    const [viewport, mesh, mark] = [this.#viewport, this.mesh, this.#placeMark(this.#progress(now))];
    if (mark && viewport.isTracking) viewport.centreOn(mark.x / map.side_m, mark.y / map.side_m);
    const [size, toScreen] = [viewport.size, viewport.toScreen(map.side_m)];
    const key = [
      territory.edition,
      mesh?.epoch,
      toScreen,
      this.#canvas.width,
      this.#canvas.height,
      this.#layer,
    ].join();
    if (key !== this.#groundKey) {
      const ground = blank(this.#ground, this.#canvas).pen;
      drawGround(ground, territory, toScreen, size, this.#layer === "entities");
      this.#nodeTags = mesh ? drawOtherNodes(ground, mesh, territory, toScreen, size) : [];
    }
    this.#groundKey = key;
    pen.imageSmoothingQuality = "high";
    if (this.#layer === "density") pen.drawImage(this.#heat, toScreen.e, toScreen.f, size, size);
    pen.drawImage(this.#ground, 0, 0, width, height);
    if (this.#layer === "entities") this.#drawDots(pen, territory, toScreen, this.#progress(now));
    this.#drawRipples(pen, toScreen, now);
    drawLabels(pen, territory, toScreen);
    for (const { text, colour, x, y } of this.#nodeTags) drawTag(pen, text, colour, x, y);
    drawScale(pen, toScreen.a, Math.max(toScreen.e, 0) + 10, Math.min(toScreen.f + size, height) - 10);
    if (mark) drawMark(pen, toScreen.transformPoint(mark), mark.label);
    this.#drawPointer(pen, map, territory, toScreen);
  }

  /** @param {CanvasRenderingContext2D} pen @param {Territory} territory @param {DOMMatrix} toScreen @param {number} progress */
  #drawDots(pen, territory, { a: scale, e: left, f: top }, progress) {
    const count = this.#dots.reduce((sum, dots) => sum + dots.size, 1);
    const radius = Math.min(Math.max((0.11 * this.#viewport.size) / Math.sqrt(count), 1.2), 3);
    this.#dots.forEach((dots, worker) => {
      for (const dot of dots.values()) {
        const [worldX, worldY] = between(dot, progress);
        const [x, y] = [left + worldX * scale, top + worldY * scale];
        // In another node's range, a worker holds only copies.
        pen.fillStyle = territory.ownerAt(worldX, worldY) === -1 ? DIM : workerColour(worker);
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
    const { pointer } = this.#viewport;
    const { x, y } = toScreen.inverse().transformPoint(pointer);
    const isInside = pointer && Math.min(x, y) >= 0 && Math.max(x, y) <= map.side_m;
    if (!isInside) return write("pointer", "");
    const worker = territory.ownerAt(x, y);
    const owner = worker === -1 ? nodeAt(this.mesh, x / map.side_m, y / map.side_m) : `worker ${worker}`;
    write("pointer", `${Math.floor(x)}, ${Math.floor(y)} · ${owner}`);
    const radius = map.view_radius_m * toScreen.a;
    [pen.strokeStyle, pen.fillStyle, pen.lineWidth, pen.textAlign] = ["#e3e8f0aa", "#e3e8f0", 1, "center"];
    pen.setLineDash([3, 4]);
    pen.beginPath();
    pen.arc(pointer.x, pointer.y, radius, 0, TURN);
    pen.stroke();
    pen.fillText(`view, ${whole(map.view_radius_m)} m`, pointer.x, pointer.y - radius - 9);
  }
}

export const map = new MapView();

/** @param {CanvasRenderingContext2D} pen @param {DOMPoint} at In pixels. @param {string} label */
function drawMark(pen, { x, y }, label) {
  [pen.fillStyle, pen.strokeStyle, pen.lineWidth] = ["#ffffff", "#ffffff", 2];
  pen.beginPath();
  pen.arc(x, y, 9, 0, TURN);
  pen.stroke();
  pen.beginPath();
  pen.arc(x, y, 3, 0, TURN);
  pen.fill();
  drawTag(pen, label, "#ffffff", x, y + (y < 36 ? 23 : -23));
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
  for (const [worker, shard] of territory.shards) {
    // A range in two pieces may have its centre in neither.
    if (territory.ownerAt(shard.x, shard.y) !== worker) continue;
    const { x, y } = toScreen.transformPoint(shard);
    drawTag(pen, String(worker), workerColour(worker), x, y);
  }
}

/** @param {CanvasRenderingContext2D} pen @param {number} scale @param {number} x @param {number} y */
function drawScale(pen, scale, x, y) {
  const metres = roundUp(45 / scale);
  pen.fillStyle = "#0a0d12d0";
  pen.beginPath();
  pen.roundRect(x - 4, y - 20, metres * scale + 12, 24, 4);
  pen.fill();
  [pen.fillStyle, pen.textAlign, pen.textBaseline] = [DIM, "left", "middle"];
  pen.fillRect(x + 2, y - 3, metres * scale, 2);
  pen.fillText(`${metres} m`, x + 2, y - 11);
}
