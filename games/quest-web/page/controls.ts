// The keyboard, as the game's input.

import type { Action, GameInput, Hero, ViewEntity } from "tickmesh-quest";
import { TURN } from "./camera.js";
import { distance } from "./faces.js";

const ACTIONS: [code: string, Action][] = [
  ["KeyF", "Shoot"],
  ["KeyQ", "Fireball"],
  ["KeyR", "Swing"],
  ["KeyE", "Use"],
];
/** An attack turns to the nearest target within these metres and radians, since keys give only eight headings. */
const [AIM_RANGE, AIM_ANGLE] = [40, 0.6];

export class Controls {
  readonly #held = new Set<string>();
  /** The keys that have gone down since a tick last took the input. */
  readonly #pressed = new Set<string>();
  #heading = TURN - Math.PI / 2;

  /** `onPress` hears of each key that goes down. */
  constructor(onPress: (code: string) => void) {
    addEventListener("keydown", (event) => {
      const { code, target } = event;
      // A slider keeps its arrow keys, and the chat all keys.
      const isTaken =
        target instanceof HTMLInputElement && (target.type === "text" || code.startsWith("Arrow"));
      if (isTaken || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
      this.#held.add(code);
      this.#pressed.add(code);
      onPress(code);
    });
    addEventListener("keyup", ({ code }) => this.#held.delete(code));
    addEventListener("blur", () => this.#held.clear());
  }

  /** 1 if one of the keys `more` is down, less 1 if one of `less` is. */
  axis(less: string[], more: string[]): number {
    return Number(more.some((code) => this.#isDown(code))) - Number(less.some((code) => this.#isDown(code)));
  }

  input(me: Hero, others: ViewEntity[]): GameInput {
    const right = this.axis(["KeyA", "ArrowLeft"], ["KeyD", "ArrowRight"]);
    const up = this.axis(["KeyS", "ArrowDown"], ["KeyW", "ArrowUp"]);
    const action = ACTIONS.find(([code]) => this.#isDown(code))?.[1] ?? null;
    if (right || up) this.#heading = TURN + Math.atan2(up, right);
    const heading = action && action !== "Use" ? this.#aim(me, others) : this.#heading;
    // A driver has a throttle and steering.
    const [walk, strafe] = me.seat ? [up, -right] : [right || up ? 1 : 0, 0];
    return { heading, pitch: 0, walk, strafe, jump: this.#isDown("Space"), action };
  }

  /** Call it once a tick has taken the input. */
  forgetPresses(): void {
    this.#pressed.clear();
  }

  #isDown(code: string): boolean {
    return this.#held.has(code) || this.#pressed.has(code);
  }

  #aim({ position }: Hero, others: ViewEntity[]): number {
    let [nearest, heading] = [AIM_RANGE, this.#heading];
    for (const { state } of others) {
      if (state.kind !== "Monster" && state.kind !== "Hero") continue;
      const toward = Math.atan2(state.position.y - position.y, state.position.x - position.x);
      const range = distance(position, state.position);
      if (range < nearest && Math.cos(toward - this.#heading) > Math.cos(AIM_ANGLE))
        [nearest, heading] = [range, toward];
    }
    return heading;
  }
}
