// Draws the world around the hero: the ground, the shards' borders, and all that stands on it from far to near.

import type { Entity, Event, Hero, ViewEntity } from "tickmesh-quest";
import { Camera, depth, FLAT, type Point, TURN } from "./camera.js";
import { fitCanvas } from "./dom.js";
import { add, box, distance, drawFace, type Face, mix } from "./faces.js";
import { drawFire, drawHealth, drawHero, drawMonster, drawTree, oval } from "./figures.js";
import { type Level, VILLAGE } from "./level.js";
import { type Shards, workerColour } from "./shards.js";

/** Figures are drawn larger than they are, to be told apart from above. */
const FIGURE = 1.45;
const EFFECT_MS = 450;
const MOST_EFFECTS = 256;
const BORDER_HEIGHT = 3;
const WOOD: [number, number, number] = [190, 140, 88];
const WALL = box([1, 1], 0, 3, WOOD);
const CHEST = [...box([0.5, 0.35], 0, 0.45, [130, 84, 48]), ...box([0.5, 0.35], 0.45, 0.6, [250, 204, 90])];
const DOOR = box([0.75, 0.15], 0, 2.5, [120, 78, 50]);
const PLATFORM = box([2, 2], 0, 0.25, [150, 190, 214]);

/** Something to draw, once all that is deeper has been. */
type Item = [depth: number, draw: () => void];

export interface View {
  me: Hero;
  others: ViewEntity[];
  /** The world's side, in metres. */
  side: number;
  shards: Shards | undefined;
  now: number;
}

export class Scene {
  readonly camera = new Camera();
  #context = fitCanvas("scene");
  #effects: { event: Event; began: number }[] = [];
  /** Where each entity was in the last frame, which tells whether it walks. */
  #places = new Map<bigint, Point>();

  constructor(
    readonly village: Level,
    readonly dungeon: Level,
  ) {}

  show(event: Event, now: number): void {
    if (this.#effects.length < MOST_EFFECTS) this.#effects.push({ event, began: now });
  }

  draw(view: View): void {
    const { me, others, now } = view;
    const { camera } = this;
    this.#context = fitCanvas("scene");
    [camera.width, camera.height] = [this.#context.canvas.width, this.#context.canvas.height];
    const hasWalked = distance({ ...camera.at, z: me.position.z }, me.position) > 0.01;
    camera.at = { ...me.position, z: camera.at.z + (me.position.z - camera.at.z) * 0.1 };
    const items = this.#drawGround(view);
    if (view.shards) this.#drawBorders(view.shards);
    const visible = others.filter(({ state }) => camera.sees(state.position, 12));
    for (const { id, state } of visible) {
      const isWalking = distance(this.#places.get(id) ?? state.position, state.position) > 0.01;
      const stride = isWalking ? Math.sin(now / 70 + Number(id % 64n)) : 0;
      items.push([depthOf(state), () => this.#drawEntity(state, stride, view)]);
    }
    this.#places = new Map(visible.map(({ id, state }) => [id, state.position]));
    const own: Entity = { ...me, kind: "Hero" };
    items.push([depthOf(own), () => this.#drawOwn(me, hasWalked ? Math.sin(now / 70) : 0)]);
    for (const [, draw] of items.sort(([a], [b]) => b - a)) draw();
    this.#drawEffects(view);
    for (const state of [...visible.map(({ state }) => state), own]) {
      if (state.kind === "Hero" && state.name)
        this.#label(state.name, add(state.position, { x: 0, y: 0, z: 4.6 }), "#ffffff");
    }
  }

  /** Returns what stands on the ground. */
  #drawGround({ me, side }: View): Item[] {
    const [context, camera, items] = [this.#context, this.camera, [] as Item[]];
    const [level, across] = [me.layer ? this.dungeon : this.village, Math.round(side / VILLAGE)];
    context.fillStyle = me.layer ? "#0a0d12" : "#27566e";
    context.fillRect(0, 0, camera.width, camera.height);
    camera.onGround(context);
    for (let place = 0; place < across * across; place++) {
      const corner = { x: (place % across) * VILLAGE, y: Math.floor(place / across) * VILLAGE, z: 0 };
      const isHere = !me.layer || place === me.layer % (across * across);
      if (!isHere || !camera.sees(add(corner, { x: VILLAGE / 2, y: VILLAGE / 2, z: 0 }), VILLAGE * 0.7))
        continue;
      // Villages overlap a little, so that no seam shows.
      context.drawImage(level.ground, corner.x, corner.y, level.side + 0.15, level.side + 0.15);
      for (const piece of level.pieces) {
        const centre = add(corner, piece.centre);
        if (camera.sees(centre, 2)) items.push([depth(centre), () => this.#drawFaces([piece], corner)]);
      }
    }
    return items;
  }

  /** A band on each side in its worker's colour, and a low curtain on the border itself. */
  #drawBorders({ edges }: Shards): void {
    const [context, camera] = [this.#context, this.camera];
    const near = edges.filter(({ from, to }) => camera.sees(from, distance(from, to) + 4));
    const labels = new Map<number, Point>();
    camera.onGround(context);
    for (const { from, to, left, right } of near) {
      const length = distance(from, to);
      const [x, y] = [(from.y - to.y) / length, (to.x - from.x) / length];
      for (const [worker, sign] of [
        [left, 1],
        [right, -1],
      ] as const) {
        const band = context.createLinearGradient(
          from.x,
          from.y,
          from.x + 6 * sign * x,
          from.y + 6 * sign * y,
        );
        for (const [at, alpha] of [
          [0.05, "ff"],
          [0.06, "80"],
          [1, "00"],
        ] as const)
          band.addColorStop(at, workerColour(worker) + alpha);
        context.fillStyle = band;
        context.fillRect(from.x, from.y, to.x - from.x + 6 * sign * x, to.y - from.y + 6 * sign * y);
        const place = add(mix(from, to, 0.5), { x: 5 * sign * x, y: 5 * sign * y, z: 0 });
        const away = (point: Point): number => Math.abs(distance(point, camera.at) - 20);
        if (away(place) < away(labels.get(worker) ?? { x: Infinity, y: 0, z: 0 })) labels.set(worker, place);
      }
    }
    for (const { from, to } of near) {
      const corners = [from, to, { ...to, z: BORDER_HEIGHT }, { ...from, z: BORDER_HEIGHT }];
      this.#drawFaces([{ corners, fill: "#ffffff1c" }], { x: 0, y: 0, z: 0 });
    }
    for (const [worker, place] of labels) this.#label(`worker ${worker}`, place, workerColour(worker));
  }

  #drawFaces(faces: Face[], origin: Point): void {
    this.#context.resetTransform();
    for (const face of faces) drawFace(this.#context, this.camera, face, origin);
  }

  #drawEntity(entity: Entity, stride: number, { shards }: View): void {
    const [context, { position }] = [this.#context, entity];
    this.camera.upright(context, position, entity.kind === "Hero" || entity.kind === "Monster" ? FIGURE : 1);
    switch (entity.kind) {
      case "Hero":
        drawHero(
          context,
          entity.isPresent ? workerColour(shards?.ownerAt(position) ?? 0) : "#8a93a0",
          entity.yaw - TURN,
          stride,
        );
        if (entity.health < 100) drawHealth(context, -1.9, entity.health);
        break;
      case "Monster":
        drawMonster(context, entity.yaw - TURN, stride);
        if (entity.health < 100) drawHealth(context, -1.45, entity.health);
        break;
      case "Fireball":
        drawFire(context, 1.3);
        break;
      case "Tree":
        drawTree(context);
        break;
      case "Wall":
        oval(context, 1, -0.1, 2, 1, "#0b201a44");
        this.#drawFaces(WALL, position);
        break;
      case "Cart":
        this.#drawFaces(cart(entity.yaw), position);
        break;
      case "Door":
        this.#drawFaces(entity.isOpen ? [] : DOOR, position);
        break;
      case "Chest":
        this.#drawFaces(CHEST, position);
        break;
      case "Platform":
        this.#drawFaces(PLATFORM, position);
        break;
    }
  }

  #drawOwn(me: Hero, stride: number): void {
    const context = this.#context;
    this.camera.upright(context, me.position, FIGURE * 1.15);
    oval(context, 0, 0, 0.95, 0.95 * FLAT, "#ffffff30");
    [context.strokeStyle, context.lineWidth] = ["#ffffff", 0.08];
    context.stroke();
    oval(
      context,
      1.25 * Math.cos(me.yaw - TURN),
      -1.25 * FLAT * Math.sin(me.yaw - TURN),
      0.14,
      0.11,
      "#ffffff",
    );
    drawHero(context, "#ffffff", me.yaw - TURN, stride);
  }

  #drawEffects({ now }: View): void {
    const [context, camera] = [this.#context, this.camera];
    this.#effects = this.#effects.filter(({ began }) => now - began < EFFECT_MS);
    for (const { event, began } of this.#effects) {
      const age = Math.max(0, now - began) / EFFECT_MS;
      context.globalAlpha = 1 - age * age;
      if (event.kind === "Burst") {
        camera.upright(context, event);
        drawFire(context, 2 + 3 * age);
      } else if (event.kind === "Shot") {
        context.resetTransform();
        context.beginPath();
        for (const share of [age, Math.min(1, 0.25 + 2 * age)]) {
          const { x, y, z } = mix(event.item0, event.item1, share);
          context.lineTo(camera.screenX(x, y), camera.screenY(x, y, z));
        }
        [context.strokeStyle, context.lineWidth] = ["#fff7d699", 0.08 * camera.scale];
        context.stroke();
      } else {
        const target = this.#places.get(event.item0);
        if (target)
          this.#label(event.item1 ? "headshot" : "hit", { ...target, z: target.z + 3 + 2 * age }, "#ffe066");
      }
    }
    context.globalAlpha = 1;
  }

  #label(text: string, at: Point, colour: string): void {
    const context = this.#context;
    const pixel = context.canvas.width / context.canvas.clientWidth;
    this.camera.upright(context, at, pixel / this.camera.scale);
    [context.font, context.textAlign] = ["600 11px Inter, system-ui, sans-serif", "center"];
    const width = context.measureText(text).width + 14;
    context.beginPath();
    context.roundRect(-width / 2, -9, width, 18, 9);
    context.fillStyle = "#0d121bd0";
    context.fill();
    context.fillStyle = colour;
    context.fillText(text, 0, 4);
  }
}

/** A figure counts from its head, so that it is drawn after the floor that it stands on. */
function depthOf({ kind, position }: Entity): number {
  return depth(position) - (kind === "Platform" ? -3 : kind === "Cart" ? 0 : 1.1);
}

function cart(yaw: number): Face[] {
  return [...box([1.1, 0.95], 0, 0.35, [52, 44, 44], yaw), ...box([1.5, 0.8], 0.25, 0.7, [214, 96, 72], yaw)];
}
