// Which part of the world the map shows, and the wheel, keys, buttons and fingers that change it.

import { find } from "./kit.js";

/** @typedef {{x: number, y: number}} Point */

const MOST_ZOOM = 64;
const KEY_STEP_PIXELS = 60;

export class Viewport {
  #canvas;
  /** As shares of the world's side. */
  #centre = { x: 0.5, y: 0.5 };
  #zoom = 1;
  /** The pointers that are down, by id, in pixels. @type {Map<number, Point>} */
  #pressed = new Map();
  /** Where the pointer is over the map, in pixels. @type {Point | undefined} */
  pointer;
  /** Whether the map keeps the followed player in its centre. The operator ends that by panning. */
  isTracking = false;

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.#canvas = canvas;
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.#zoomBy(2 ** (-event.deltaY / (event.deltaMode ? 10 : 300)), {
        x: event.offsetX,
        y: event.offsetY,
      });
    });
    canvas.addEventListener("dblclick", () => this.#zoomBy(0));
    canvas.addEventListener("pointerdown", ({ pointerId, offsetX, offsetY }) => {
      canvas.setPointerCapture(pointerId);
      this.#pressed.set(pointerId, { x: offsetX, y: offsetY });
    });
    canvas.addEventListener("lostpointercapture", ({ pointerId }) => this.#pressed.delete(pointerId));
    canvas.addEventListener("pointermove", (event) => this.#move(event));
    canvas.addEventListener("pointerleave", () => {
      this.pointer = undefined;
    });
    /** @type {Record<string, () => void>} */
    const keys = {
      "+": () => this.#zoomBy(2),
      "=": () => this.#zoomBy(2),
      "-": () => this.#zoomBy(0.5),
      0: () => this.#zoomBy(0),
      ArrowLeft: () => this.#pan(-KEY_STEP_PIXELS, 0),
      ArrowRight: () => this.#pan(KEY_STEP_PIXELS, 0),
      ArrowUp: () => this.#pan(0, -KEY_STEP_PIXELS),
      ArrowDown: () => this.#pan(0, KEY_STEP_PIXELS),
    };
    canvas.addEventListener("keydown", (event) => {
      const act = keys[event.key];
      if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      act();
    });
    for (const button of find("zoom").querySelectorAll("button")) {
      button.addEventListener("click", () => keys[button.value]?.());
    }
  }

  /** The world's side in pixels. */
  get size() {
    return Math.max(1, Math.min(this.#canvas.clientWidth - 24, this.#canvas.clientHeight - 2)) * this.#zoom;
  }

  /** From metres to pixels, in a world of this `side`. @param {number} side */
  toScreen(side) {
    const [{ size }, { x, y }, { clientWidth, clientHeight }] = [this, this.#centre, this.#canvas];
    return new DOMMatrix([
      size / side,
      0,
      0,
      size / side,
      clientWidth / 2 - x * size,
      clientHeight / 2 - y * size,
    ]);
  }

  /** Takes shares of the world's side, and stops at the world's edge. @param {number} x @param {number} y */
  centreOn(x, y) {
    const clamp = (/** @type {number} */ it) =>
      Math.min(Math.max(it, 0.5 / this.#zoom), 1 - 0.5 / this.#zoom);
    this.#centre = { x: clamp(x), y: clamp(y) };
  }

  /** Starts to track the followed player, at a magnification of at least `zoom`. @param {number} zoom */
  track(zoom) {
    this.#zoomBy(Math.max(1, zoom / this.#zoom));
    this.isTracking = true;
  }

  /** One pointer pans, and two also zoom. @param {PointerEvent} event */
  #move({ pointerId, offsetX, offsetY }) {
    const [from, to] = [this.#pressed.get(pointerId), { x: offsetX, y: offsetY }];
    this.pointer = to;
    if (!from) return;
    this.#pressed.set(pointerId, to);
    const other = [...this.#pressed.values()].find((point) => point !== to);
    if (!other) return this.#pan(from.x - to.x, from.y - to.y);
    const distance = (/** @type {Point} */ { x, y }) => Math.max(1, Math.hypot(x - other.x, y - other.y));
    this.#zoomBy(distance(to) / distance(from), other);
  }

  /** In pixels. @param {number} x @param {number} y */
  #pan(x, y) {
    this.isTracking = false;
    this.centreOn(this.#centre.x + x / this.size, this.#centre.y + y / this.size);
  }

  /** @param {number} factor @param {Point} [about] The pixel that stays in place, or else the middle. */
  #zoomBy(factor, about) {
    const [before, { clientWidth, clientHeight, classList }] = [this.size, this.#canvas];
    this.#zoom = Math.min(Math.max(this.#zoom * factor, 1), MOST_ZOOM);
    // A finger scrolls the page while the map shows the whole world, and otherwise pans the map.
    classList.toggle("zoomed", this.#zoom > 1);
    const [x, y] = about ? [about.x - clientWidth / 2, about.y - clientHeight / 2] : [0, 0];
    const shift = 1 / before - 1 / this.size;
    this.centreOn(this.#centre.x + x * shift, this.#centre.y + y * shift);
  }
}
