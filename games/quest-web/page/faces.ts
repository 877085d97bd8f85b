// Flat polygons, lit by the sun.

import { type Camera, EYE, type Point } from "./camera.js";

export type Colour = [red: number, green: number, blue: number];

export interface Face {
  /** Anticlockwise, seen from outside. */
  corners: Point[];
  fill: string;
}

/** A unit vector toward the sun. */
export const SUN: Point = { x: -0.55, y: -0.35, z: 0.76 };

const dot = (a: Point, b: Point): number => a.x * b.x + a.y * b.y + a.z * b.z;

export function mix(a: Point, b: Point, share: number): Point {
  return { x: a.x + (b.x - a.x) * share, y: a.y + (b.y - a.y) * share, z: a.z + (b.z - a.z) * share };
}

export function add(a: Point, b: Point): Point {
  return { x: a.x + b.x, y: a.y + b.y, z: a.z + b.z };
}

export function distance(a: Point, b: Point): number {
  return Math.hypot(a.x - b.x, a.y - b.y, a.z - b.z);
}

/** The lit polygon, or nothing if it faces away from the viewer. */
export function light(corners: Point[], [red, green, blue]: Colour, tint = 1): Face[] {
  const normal = { x: 0, y: 0, z: 0 };
  for (const [index, a] of corners.entries()) {
    const b = corners[(index + 1) % corners.length] ?? a;
    normal.x += a.y * b.z - a.z * b.y;
    normal.y += a.z * b.x - a.x * b.z;
    normal.z += a.x * b.y - a.y * b.x;
  }
  if (dot(normal, EYE) <= 0) return [];
  const sun = Math.max(0, dot(normal, SUN)) / Math.sqrt(dot(normal, normal));
  // Shade is bluer than sunlight.
  const [warm, cool] = [(0.64 + 0.5 * sun) * tint, (0.74 + 0.34 * sun) * tint];
  return [{ corners, fill: `rgb(${red * warm} ${(green * (warm + cool)) / 2} ${blue * cool})` }];
}

/** The visible sides of a box with these half sides, which stands at `bottom` and is turned by `yaw`. */
export function box(half: [number, number], bottom: number, top: number, colour: Colour, yaw = 0): Face[] {
  const [cos, sin] = [Math.cos(yaw), Math.sin(yaw)];
  const corner = (index: number, z: number): Point => {
    const [x, y] = [
      index % 4 === 1 || index % 4 === 2 ? half[0] : -half[0],
      index % 4 < 2 ? -half[1] : half[1],
    ];
    return { x: x * cos - y * sin, y: x * sin + y * cos, z };
  };
  const side = (at: number): Point[] => [
    corner(at, bottom),
    corner(at + 1, bottom),
    corner(at + 1, top),
    corner(at, top),
  ];
  const lid = [0, 1, 2, 3].map((index) => corner(index, top));
  return [...[0, 1, 2, 3].map(side), lid].flatMap((corners) => light(corners, colour));
}

/** Draws a face that is moved to `origin`. */
export function drawFace(context: CanvasRenderingContext2D, camera: Camera, face: Face, origin: Point): void {
  context.beginPath();
  for (const corner of face.corners) {
    const [x, y] = [corner.x + origin.x, corner.y + origin.y];
    context.lineTo(camera.screenX(x, y), camera.screenY(x, y, corner.z + origin.z));
  }
  context.fillStyle = face.fill;
  context.fill();
}
