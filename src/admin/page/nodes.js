// The nodes of a mesh: a table, and their ranges on the map.

/** @import { Mesh } from "./api" */
/** @import { Territory } from "./territory.js" */
import { find, make, millis, percent, swatch, tabulate, whole } from "./kit.js";

/** Muted, so that they are not taken for the workers' colours. @param {number} place */
const nodeColour = (place) => `hsl(${(200 + place * 137.5) % 360} 32% 60%)`;

/** @param {Mesh | undefined} mesh */
export function showNodes(mesh) {
  find("mesh").hidden = !mesh;
  if (!mesh) return;
  const players = mesh.nodes.reduce((sum, node) => sum + node.players, 0);
  find("nodes-note").replaceChildren(
    mesh.restoring.length > 0
      ? make("span", "bad", `restoring ${mesh.restoring.join(", ")}`)
      : `${whole(players)} players in all, epoch ${mesh.epoch}`,
  );
  const links = { self: "this node", up: "up", down: "no answer" };
  tabulate(find("nodes"), mesh.nodes, [
    [
      "name",
      "wide title",
      (node, place) => make("span", "", swatch(nodeColour(place)), make("bdi", "", node.name)),
    ],
    ["address", "left dim", (node) => node.address],
    ["link", "left", (node) => make("span", node.link === "down" ? "bad" : "", links[node.link])],
    ["ping", "", (node) => (node.ping_ms === null ? "" : `${millis(node.ping_ms)} ms`)],
    ["ghosts", "", (node) => (node.ghosts === null ? "" : whole(node.ghosts))],
    ["area", "", (node) => percent(node.area)],
    ["players", "", (node) => whole(node.players)],
  ]);
}

/** Names the other node at a place, in shares of the world's side. @param {Mesh | undefined} mesh @param {number} x @param {number} y */
export function nodeAt(mesh, x, y) {
  const place = mesh?.territory[Math.floor(y * mesh.across) * mesh.across + Math.floor(x * mesh.across)];
  const node = mesh?.nodes[place ?? -1];
  return node && node.link !== "self" ? `node ${node.name}` : "another node";
}

/**
 * Paints the other nodes' ranges, and returns where to name each. The edge of this node's range is exact; those among the others are coarse.
 * @param {CanvasRenderingContext2D} pen @param {Mesh} mesh @param {Territory} territory
 * @param {DOMMatrix} toScreen @param {number} size The world's side in pixels.
 */
export function drawOtherNodes(pen, { nodes, across, territory: owners }, { elsewhere }, toScreen, size) {
  const [outline, side] = [new Path2D(), size / across];
  outline.addPath(elsewhere, toScreen);
  pen.fillStyle = "#20252e";
  pen.fill(outline);
  const ranges = nodes.map(() => /** @type {{x: number, y: number}[]} */ ([]));
  owners.forEach((place, square) => {
    ranges[place]?.push({
      x: toScreen.e + side * (square % across),
      y: toScreen.f + side * Math.floor(square / across),
    });
  });
  return nodes.flatMap((node, place) => {
    const squares = ranges[place];
    if (node.link === "self" || !squares?.length) return [];
    pen.save();
    pen.clip(outline);
    [pen.fillStyle, pen.globalAlpha] = [nodeColour(place), 0.2];
    pen.beginPath();
    for (const { x, y } of squares) pen.rect(x, y, side, side);
    pen.fill();
    pen.restore();
    // A range in two pieces may have its centre in neither, so the name goes on the square nearest to the centre.
    const mean = (/** @type {"x" | "y"} */ axis) =>
      squares.reduce((sum, it) => sum + it[axis], 0) / squares.length;
    const centre = { x: mean("x"), y: mean("y") };
    const offset = (/** @type {typeof centre} */ { x, y }) => Math.hypot(x - centre.x, y - centre.y);
    const { x, y } = squares.reduce((best, it) => (offset(it) < offset(best) ? it : best));
    return { text: `node ${node.name}`, colour: nodeColour(place), x: x + side / 2, y: y + side / 2 };
  });
}
