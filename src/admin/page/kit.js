// Elements, colours and numbers. Every string reaches the page through `make` or `textContent`, so it stays text.

const WORKER_COLOURS = [
  "#5aa9ff",
  "#ffb454",
  "#4fd6a3",
  "#f07fb8",
  "#a995ff",
  "#d3dd5f",
  "#53d5e8",
  "#ff8a70",
];

export const FONT = "11px Inter, system-ui, sans-serif";
export const DIM = "#8d98aa";

/** @param {number} worker */
export function workerColour(worker) {
  return WORKER_COLOURS[worker] ?? `hsl(${(worker * 137.5) % 360} 70% 68%)`;
}

/** @param {string} id */
export function find(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** A small square of a colour. @param {string} colour */
export function swatch(colour) {
  const element = make("i", "sign");
  element.style.background = colour;
  return element;
}

/** @param {number} worker */
export const workerName = (worker) => make("span", "", swatch(workerColour(worker)), String(worker));

/** Sets an element's text. The same text is left alone, so that a selection stays. @param {string} id @param {string} text */
export function write(id, text) {
  const element = find(id);
  if (element.textContent !== text) element.textContent = text;
}

/** Writes why a panel has no news in its heading. @param {string} id */
export const explainIn = (id) => (/** @type {Error} */ error) => write(id, error.message);

/**
 * Whether a list must stay as it is, since the operator selects text in it or moves through it by key. It then says so.
 * @param {HTMLElement} list
 */
export function pauses(list) {
  const selection = getSelection();
  const holdsSelection = selection && !selection.isCollapsed && list.contains(selection.anchorNode);
  const isPaused = Boolean(holdsSelection || list.querySelector(":focus-visible"));
  if (isPaused && !list.querySelector(".paused")) {
    list.prepend(
      make(list instanceof HTMLTableElement ? "caption" : "div", "paused", "paused while you select"),
    );
  }
  // A click is lost if its button is replaced before the release.
  return isPaused || list.matches(":active");
}

/**
 * @template Row
 * @typedef {[title: string, className: string, cell: (row: Row, index: number) => Node | string]} Column
 */

/**
 * Fills a table, unless it `pauses`.
 * @template Row
 * @param {HTMLElement} table
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 * @param {boolean} isAsked Whether the operator has asked for these rows, which ends a pause.
 */
export function tabulate(table, rows, columns, isAsked = false) {
  if (!isAsked && pauses(table)) return;
  const heads = columns.map(([title, className]) => make("th", className, title));
  const cells = (/** @type {Row} */ row, /** @type {number} */ index) =>
    columns.map(([title, className, cell]) => {
      const element = make("td", className, cell(row, index));
      // A narrow table has no head, and shows each cell's title beside it.
      element.dataset.title = title;
      return element;
    });
  const lines = rows.map((row, index) => make("tr", "", ...cells(row, index)));
  table.replaceChildren(make("thead", "", make("tr", "", ...heads)), make("tbody", "", ...lines));
}

/**
 * Makes a row of buttons a choice of one.
 * @param {HTMLElement} group
 * @param {(value: string) => void} choose
 */
export function onChoice(group, choose) {
  const buttons = [...group.querySelectorAll("button")];
  for (const button of buttons) {
    button.addEventListener("click", () => {
      for (const other of buttons) other.ariaPressed = String(other === button);
      choose(button.value);
    });
  }
}

/** @param {HTMLCanvasElement} canvas */
export function penOf(canvas) {
  const pen = canvas.getContext("2d");
  if (!pen) throw new Error("this browser cannot draw on a canvas");
  return pen;
}

/**
 * Clears a canvas, sharp at the size that `like` has on the page. It is then drawn on in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {HTMLElement} like
 */
export function blank(canvas, like = canvas) {
  const [width, height, pen] = [like.clientWidth, like.clientHeight, penOf(canvas)];
  const [across, down] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  if (canvas.width !== across || canvas.height !== down) [canvas.width, canvas.height] = [across, down];
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = FONT;
  return { pen, width, height };
}

/**
 * Draws dark text on a colour, centred on a pixel as nearly as the canvas allows.
 * @param {CanvasRenderingContext2D} pen @param {string} text @param {string} colour @param {number} x @param {number} y
 */
export function drawTag(pen, text, colour, x, y) {
  const [half, width] = [pen.measureText(text).width / 2 + 6, pen.canvas.clientWidth];
  if (x < 0 || x > width) return;
  const middle = Math.min(Math.max(x, half), width - half);
  pen.fillStyle = colour;
  pen.beginPath();
  pen.roundRect(middle - half, y - 9, 2 * half, 18, 4);
  pen.fill();
  [pen.fillStyle, pen.textAlign, pen.textBaseline] = ["#0a0d12", "center", "middle"];
  pen.fillText(text, middle, y + 0.5);
}

/** The least of 1, 2, 5, 10, 20… that is at least `value`. @param {number} value */
export function roundUp(value) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * ([1, 2, 5].find((step) => step * decade >= value) ?? 10);
}

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const whole = (value) => WHOLE.format(value);
/** @param {number} value */
export const short = (value) => (value < 10_000 ? whole(value) : SHORT.format(value).replace("K", "k"));
/** @param {number} share */
export const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.0995 ? 1 : 0)}%`;
/** @param {number} ms */
export const millis = (ms) => ms.toFixed(ms < 10 ? 2 : ms < 100 ? 1 : 0);
/** @param {number} bytes */
export const megabits = (bytes) => `${(bytes / 125_000).toFixed(bytes < 12_500_000 ? 1 : 0)} Mbit/s`;

/** @param {number} seconds */
export function span(seconds) {
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3_600)];
  if (hours >= 24) return `${Math.floor(hours / 24)} d ${hours % 24} h`;
  if (hours > 0) return `${hours} h ${minutes % 60} min`;
  return `${minutes > 0 ? `${minutes} min ` : ""}${Math.floor(seconds % 60)} s`;
}
