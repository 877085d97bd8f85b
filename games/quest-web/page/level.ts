// A level file of the game, made ready to draw.

import type { Point } from "./camera.js";
import { add, type Colour, distance, type Face, light, mix, SUN } from "./faces.js";

/** The side of a village, in metres. */
export const VILLAGE = 128;
const PIXELS_PER_METRE = 16;
/** Faces are sorted by their centres, which works only for small ones. */
const PIECE = 1.7;
const STONE: Colour = [178, 174, 168];
const COLOURS: Record<string, Colour> = { house: [255, 232, 184], barn: [196, 84, 66], hill: [122, 168, 86] };
const ROOFS: Record<string, Colour> = { house: [206, 104, 70], barn: [96, 112, 136] };
/** The roads that are painted on a village, each a list of x and y. They pass its doors, its well and its cart. */
const ROADS = [
  [0, 100, 128, 100],
  [0, 64, 30, 62, 66, 60, 100, 65, 128, 64],
  [72, 0, 74, 22, 76, 48, 66, 60, 64, 82, 68, 100, 72, 128],
  [25, 20, 27, 13, 50, 12, 74, 22, 90, 23, 95, 30],
];

export interface Piece extends Face {
  centre: Point;
}

export interface Level {
  /** The side of `ground`, in metres. */
  side: number;
  /** The floor, with the shadows of all that stands on it. */
  ground: HTMLCanvasElement;
  pieces: Piece[];
}

interface Polygon {
  corners: Point[];
  colour: Colour;
  /** How much higher it is sorted than it is, in metres, so that it covers what is just beneath it. */
  lift?: number;
}

/** The polygons of each object in an OBJ file, whose y is up. */
function parse(text: string): Map<string, Point[][]> {
  const [vertices, objects] = [[] as Point[], new Map<string, Point[][]>()];
  let polygons: Point[][] = [];
  for (const [kind, ...words] of text.split("\n").map((line) => line.trim().split(/\s+/))) {
    const [x = 0, z = 0, south = 0] = words.map(Number);
    if (kind === "v") vertices.push({ x, y: -south, z });
    if (kind === "f") polygons.push(words.flatMap((word) => vertices[Number.parseInt(word, 10) - 1] ?? []));
    if (kind === "o") {
      polygons = [];
      objects.set(words.join(" "), polygons);
    }
  }
  return objects;
}

/** A pitched roof over a building. It is only drawn: the game's roofs are flat. */
function roof(points: Point[], walls: Colour, tiles: Colour): Polygon[] {
  const least = (axis: keyof Point): number => Math.min(...points.map((point) => point[axis]));
  const most = (axis: keyof Point): number => Math.max(...points.map((point) => point[axis]));
  const [west, east, south, north, z] = [least("x"), most("x"), least("y"), most("y"), most("z")];
  const eave = (x: number, y: number): Point => ({ x, y, z });
  const ridge = (x: number): Point => ({ x, y: (south + north) / 2, z: z + 2.4 });
  const [left, right] = [west - 0.4, east + 0.4];
  return [
    { corners: [eave(east, south), eave(east, north), ridge(east)], colour: walls, lift: 1.2 },
    {
      corners: [eave(left, south - 0.5), eave(right, south - 0.5), ridge(right), ridge(left)],
      colour: tiles,
      lift: 2.5,
    },
    {
      corners: [eave(right, north + 0.5), eave(left, north + 0.5), ridge(left), ridge(right)],
      colour: tiles,
      lift: 2.5,
    },
  ];
}

/** Cuts a triangle or a quadrilateral into pieces, each with a tint of its own. */
function cut({ corners: [a, b, c, d = c], colour, lift = 0 }: Polygon): Piece[] {
  if (!a || !b || !c || !d) return [];
  const [columns, rows] = [Math.ceil(distance(a, b) / PIECE), Math.ceil(distance(a, d) / PIECE)];
  const at = (column: number, row: number): Point =>
    mix(mix(a, b, column / columns), mix(d, c, column / columns), row / rows);
  return Array.from({ length: columns * rows }, (_, index) => {
    const [column, row] = [index % columns, Math.floor(index / columns)];
    // Pieces overlap a little, so that no seam shows.
    const [right, top] = [Math.min(columns, column + 1.04), Math.min(rows, row + 1.04)];
    const [left, bottom] = [Math.max(0, column - 0.04), Math.max(0, row - 0.04)];
    const faces = light(
      [at(left, bottom), at(right, bottom), at(right, top), at(left, top)],
      colour,
      0.96 + 0.07 * Math.random(),
    );
    return faces.map((face) => ({
      ...face,
      centre: add(at(column + 0.5, row + 0.5), { x: 0, y: 0, z: lift }),
    }));
  }).flat();
}

/** Scatters round spots over a village. One at an edge is repeated at the other, so that villages join. */
function scatter(context: CanvasRenderingContext2D, count: number, radius: number, fills: string[]): void {
  for (let spot = 0; spot < count; spot++) {
    const [x, y, size] = [
      Math.random() * VILLAGE,
      Math.random() * VILLAGE,
      radius * (0.4 + 0.6 * Math.random()),
    ];
    const copies = (at: number): number[] =>
      [at - VILLAGE, at, at + VILLAGE].filter((it) => it > -size && it < VILLAGE + size);
    context.fillStyle = fills[spot % fills.length] ?? "";
    for (const east of copies(x)) {
      for (const north of copies(y)) {
        context.beginPath();
        context.arc(east, north, size, 0, 2 * Math.PI);
        context.fill();
      }
    }
  }
}

function paintVillage(context: CanvasRenderingContext2D): void {
  context.fillStyle = "#5f9c55";
  context.fillRect(0, 0, VILLAGE, VILLAGE);
  scatter(context, 420, 8, ["#b5d36a0c", "#1f6a5010"]);
  scatter(context, 7000, 0.2, ["#8cc26c88", "#3f7f4c77"]);
  scatter(context, 700, 0.15, ["#fff6dc", "#ffd866", "#f5b3cf"]);
  context.lineJoin = "round";
  for (const [width, stroke] of [
    [4.6, "#8a9a5a88"],
    [3.6, "#bfa878"],
    [2.2, "#c9b485"],
  ] as const) {
    context.beginPath();
    for (const road of ROADS) {
      for (let at = 0; at < road.length; at += 2)
        context[at ? "lineTo" : "moveTo"](road[at] ?? 0, road[at + 1] ?? 0);
    }
    [context.lineWidth, context.strokeStyle, context.lineCap] = [width, stroke, "round"];
    context.stroke();
  }
  scatter(context, 5000, 0.13, ["#00000014", "#ffffff1c"]);
}

function paintFlagstones(context: CanvasRenderingContext2D, side: number): void {
  for (let x = 0; x < side; x += 2) {
    for (let y = 0; y < side; y += 2) {
      context.fillStyle = `hsl(228 13% ${27 + 6 * Math.random()}%)`;
      context.fillRect(x + 0.05, y + 0.05, 1.9, 1.9);
    }
  }
}

function paintShadows(context: CanvasRenderingContext2D, polygons: Polygon[]): void {
  context.beginPath();
  for (const { corners } of polygons) {
    const shadow = new Path2D();
    for (const { x, y, z } of corners) shadow.lineTo(x - (z * SUN.x) / SUN.z, y - (z * SUN.y) / SUN.z);
    // Where shadows overlap, the ground gets no darker.
    context.globalCompositeOperation = "darken";
    context.fillStyle = "#3a6a4c";
    context.fill(shadow);
  }
}

export async function loadLevel(name: "village" | "dungeon"): Promise<Level> {
  const objects = parse(await (await fetch(`levels/${name}.obj`)).text());
  const side = Math.max(...[...objects.values()].flat(2).map(({ x }) => x));
  const polygons = [...objects].flatMap(([object, all]) => {
    const [colour, tiles] = [COLOURS[object] ?? STONE, ROOFS[object]];
    const raised = all.filter((corners) => corners.some(({ z }) => z > 0));
    return [
      ...raised.map((corners) => ({ corners, colour })),
      ...(tiles ? roof(all.flat(), colour, tiles) : []),
    ];
  });
  const ground = document.createElement("canvas");
  ground.width = ground.height = side * PIXELS_PER_METRE;
  const context = ground.getContext("2d", { alpha: false });
  if (!context) throw new Error("this browser has no 2D canvas");
  context.scale(PIXELS_PER_METRE, PIXELS_PER_METRE);
  if (name === "village") paintVillage(context);
  else paintFlagstones(context, side);
  paintShadows(context, polygons);
  return { side, ground, pieces: polygons.flatMap(cut) };
}
