// Heroes, monsters, trees and fire. Each is drawn upright at its feet, in metres, with y down.

type Context = CanvasRenderingContext2D;

const OUTLINE = "#18222e";

export function oval(
  context: Context,
  x: number,
  y: number,
  width: number,
  height: number,
  fill: string,
): void {
  context.beginPath();
  context.ellipse(x, y, width, height, 0, 0, 2 * Math.PI);
  context.fillStyle = fill;
  context.fill();
}

function block(context: Context, x: number, y: number, width: number, height: number, fill: string): void {
  context.fillStyle = fill;
  context.fillRect(x - width / 2, y, width, height);
}

/** `facing` is in radians from the screen's right, and `stride` goes from -1 to 1 and back as it walks. */
export function drawHero(context: Context, tunic: string, facing: number, stride: number): void {
  const [right, away] = [Math.cos(facing), Math.sin(facing)];
  oval(context, 0.15, 0, 0.5, 0.24, "#0b201a55");
  for (const side of [-1, 1])
    block(
      context,
      side * (0.14 + 0.1 * stride * right),
      -0.45,
      0.19,
      0.45 - 0.16 * Math.max(0, side * stride),
      OUTLINE,
    );
  [context.strokeStyle, context.lineWidth] = [OUTLINE, 0.07];
  context.beginPath();
  context.roundRect(-0.33, -1.04, 0.66, 0.68, [0.26, 0.26, 0.08, 0.08]);
  context.fillStyle = tunic;
  context.fill();
  context.stroke();
  oval(context, 0, -1.26, 0.29, 0.29, "#5a3a26");
  context.stroke();
  if (away < 0.6) oval(context, 0.08 * right, -1.2, 0.22 - 0.03 * Math.abs(right), 0.2, "#ffd9b3");
  block(context, right < 0 ? -0.45 : 0.45, -1.2 - 0.15 * away, 0.09, 0.66, "#eef4fb");
}

export function drawMonster(context: Context, facing: number, stride: number): void {
  const [right, height] = [0.16 * Math.cos(facing), 0.46 + 0.06 * stride];
  oval(context, 0.12, 0, 0.6, 0.26, "#0b201a55");
  context.beginPath();
  for (const side of [-1, 1]) {
    context.moveTo(side * 0.14, -1.7 * height);
    context.lineTo(side * 0.46, -2.4 * height);
    context.lineTo(side * 0.44, -1.3 * height);
  }
  context.fillStyle = "#f3e9d2";
  context.fill();
  oval(context, 0, -height + 0.06, 0.98 - height, height, "#5b3560");
  if (Math.sin(facing) < 0.6)
    for (const side of [-1, 1]) block(context, right + side * 0.17, -height - 0.1, 0.14, 0.15, "#ffe066");
}

export function drawHealth(context: Context, y: number, health: number): void {
  block(context, 0, y, 1.1, 0.2, OUTLINE);
  context.fillStyle = health > 40 ? "#7ef0a8" : "#ff6b6b";
  context.fillRect(-0.5, y + 0.04, health / 100, 0.12);
}

export function drawTree(context: Context): void {
  oval(context, 2.4, -0.2, 4.2, 1.7, "#0b201a44");
  block(context, 0, -2.4, 0.9, 2.5, "#6b4a32");
  for (let tier = 0; tier < 4; tier++) {
    const [width, bottom] = [3.5 - 0.72 * tier, -1.7 - 1.7 * tier];
    for (const [side, fill] of [
      [-1, `hsl(146 42% ${33 + 3 * tier}%)`],
      [1, `hsl(164 46% ${22 + 3 * tier}%)`],
    ] as const) {
      context.beginPath();
      context.moveTo(0, bottom - 3.2);
      context.lineTo(side * width, bottom - 0.3);
      context.lineTo(0.3, bottom + 0.5);
      context.fillStyle = fill;
      context.fill();
    }
  }
}

export function drawFire(context: Context, radius: number): void {
  const glow = context.createRadialGradient(0, 0, 0, 0, 0, radius);
  glow.addColorStop(0.12, "#fffbe0");
  glow.addColorStop(0.3, "#ffb33c");
  glow.addColorStop(0.5, "#ff6a2a88");
  glow.addColorStop(1, "#ff4a2a00");
  context.fillStyle = glow;
  context.fillRect(-radius, -radius, 2 * radius, 2 * radius);
}
