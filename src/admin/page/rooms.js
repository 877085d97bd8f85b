// A tile for each room, in place of the map.

/** @import { Rooms } from "./api" */
import { find, make, millis, pauses, whole, workerColour } from "./kit.js";

/** @param {Rooms} list */
export function showRooms({ total, rooms }) {
  find("rooms-note").textContent =
    total > rooms.length ? `${rooms.length} of ${whole(total)}` : `${total} open`;
  if (pauses(find("room-tiles"))) return;
  const tiles = rooms.map(({ id, worker, seats, turn, members }) => {
    const signs = Array.from({ length: seats }, (_, seat) => {
      const player = members.find((member) => member.seat === seat);
      return Object.assign(make("i", `sign ${player ? "dot" : "ring"}`), {
        title: player?.name || player?.id || "",
      });
    });
    const watching = members.filter((member) => member.seat === null).length;
    const ping = Math.max(...members.map((member) => member.ping_ms));
    const tile = make(
      "div",
      "room",
      make("b", "", id),
      make("div", "", ...signs, watching > 0 ? `+${watching}` : ""),
      make("div", "dim", turn > 0 ? `turn ${whole(turn)}` : "waiting"),
      make("div", "dim", `${millis(ping)} ms`),
    );
    tile.style.color = workerColour(worker);
    return tile;
  });
  find("room-tiles").replaceChildren(...tiles);
}
