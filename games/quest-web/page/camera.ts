// A fixed view from above and to the side. The world has x to the east, y to the north and z up, in metres.

export interface Point {
  x: number;
  y: number;
  z: number;
}

/** The heading that is to the right on the screen, in radians. */
export const TURN = 0.5;
const [COS, SIN] = [Math.cos(TURN), Math.sin(TURN)];
/** How much of a metre of depth, and of a metre of height, shows on the screen. */
export const [FLAT, TALL] = [0.6, 0.8];
/** A unit vector toward the viewer. */
export const EYE: Point = { x: SIN * TALL, y: -COS * TALL, z: FLAT };

/** Grows with the distance from the viewer. */
export function depth({ x, y, z }: Point): number {
  return -(x * EYE.x + y * EYE.y + z * EYE.z);
}

export class Camera {
  at: Point = { x: 0, y: 0, z: 0 };
  /** The metres from the screen's left edge to its right. */
  span = 96;
  width = 1;
  height = 1;

  /** Pixels to a metre. */
  get scale(): number {
    return Math.max(this.width, this.height) / this.span;
  }

  zoom(factor: number): void {
    this.span = Math.min(170, Math.max(30, this.span * factor));
  }

  screenX(x: number, y: number): number {
    return this.width / 2 + ((x - this.at.x) * COS + (y - this.at.y) * SIN) * this.scale;
  }

  screenY(x: number, y: number, z: number): number {
    const away = (y - this.at.y) * COS - (x - this.at.x) * SIN;
    return this.height / 2 - (away * FLAT + (z - this.at.z) * TALL) * this.scale;
  }

  /** Whether a point is on the screen, or within `margin` metres of it. */
  sees({ x, y, z }: Point, margin: number): boolean {
    const edge = margin * this.scale;
    return (
      Math.abs(this.screenX(x, y) - this.width / 2) < this.width / 2 + edge &&
      Math.abs(this.screenY(x, y, z) - this.height / 2) < this.height / 2 + edge
    );
  }

  /** Has `context` draw on the ground, in metres. */
  onGround(context: CanvasRenderingContext2D): void {
    const { scale } = this;
    const [x, y] = [this.screenX(0, 0), this.screenY(0, 0, 0)];
    context.setTransform(COS * scale, SIN * FLAT * scale, SIN * scale, -COS * FLAT * scale, x, y);
  }

  /** Has `context` draw upright at a point, in units of so many metres, with y down. */
  upright(context: CanvasRenderingContext2D, { x, y, z }: Point, metres = 1): void {
    const scale = this.scale * metres;
    context.setTransform(scale, 0, 0, scale, this.screenX(x, y), this.screenY(x, y, z));
  }
}
