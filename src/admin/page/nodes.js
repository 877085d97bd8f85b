// The nodes of a mesh: a table, beside a small map of their ranges.

/** @import { Mesh } from "./api" */
import { blank, find, make, millis, percent, swatch, tabulate, whole } from "./kit.js";

/** Muted, so that they are not taken for the workers' colours. @param {number} place */
const nodeColour = (place) => `hsl(${(200 + place * 137.5) % 360} 32% 52%)`;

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
      "wide",
      (node, place) => make("span", "", swatch(nodeColour(place)), make("bdi", "", node.name)),
    ],
    ["address", "left dim", (node) => node.address],
    ["link", "left", (node) => make("span", node.link === "down" ? "bad" : "", links[node.link])],
    ["ping", "", (node) => (node.ping_ms === null ? "" : `${millis(node.ping_ms)} ms`)],
    ["ghosts", "", (node) => (node.ghosts === null ? "" : whole(node.ghosts))],
    ["area", "", (node) => percent(node.area)],
    ["players", "", (node) => whole(node.players)],
  ]);
  const { pen, width } = blank(/** @type {HTMLCanvasElement} */ (find("territory")));
  const side = width / mesh.across;
  mesh.territory.forEach((place, square) => {
    pen.fillStyle = nodeColour(place);
    const [column, row] = [square % mesh.across, Math.floor(square / mesh.across)];
    pen.fillRect(column * side, row * side, side, side);
  });
}
