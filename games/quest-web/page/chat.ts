// Chat with the other tabs, which are all in one clan.

import type { GameClient } from "tickmesh-quest";
import { element } from "./dom.js";

const SHOWN = 6;
/** The bytes of a line in the game. */
const LINE_BYTES = 120;

export function addLine(speaker: string, text: string): void {
  const [lines, line, name] = [
    element("lines", HTMLOListElement),
    document.createElement("li"),
    document.createElement("b"),
  ];
  name.textContent = speaker;
  line.append(name, " ", text);
  lines.append(line);
  if (lines.children.length > SHOWN) lines.firstElementChild?.remove();
}

/** Has Enter send what is typed, and Escape drop it. Returns the field. */
export function openChat(client: GameClient): HTMLInputElement {
  const field = element("say", HTMLInputElement);
  field.addEventListener("keydown", (event) => {
    if ((event.key !== "Enter" && event.key !== "Escape") || event.isComposing) return;
    const { read } = new TextEncoder().encodeInto(field.value.trim(), new Uint8Array(LINE_BYTES));
    if (event.key === "Enter" && read && client.status === "Playing") {
      client.send({ kind: "SayToClan", value: field.value.trim().slice(0, read) });
    }
    field.value = "";
    field.blur();
  });
  return field;
}
