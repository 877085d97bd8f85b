// Charts of the last minute. The newest point is at the right edge.

/** @import { Status } from "./api" */
import { blank, DIM } from "./kit.js";

/**
 * Draws a line, and fills the area under it.
 * @param {CanvasRenderingContext2D} pen
 * @param {[x: number, y: number][]} points
 * @param {number} floor
 * @param {string} line
 * @param {string} fill
 */
function area(pen, points, floor, line, fill) {
  const [first, last] = [points[0], points.at(-1)];
  if (!first || !last) return;
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  [pen.strokeStyle, pen.fillStyle, pen.lineWidth, pen.lineJoin] = [line, fill, 1.25, "round"];
  pen.stroke();
  pen.lineTo(last[0], floor);
  pen.lineTo(first[0], floor);
  pen.fill();
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {number[]} values
 * @param {number} most How many points fill the width.
 */
export function drawSparkline(canvas, values, most) {
  const { pen, width, height } = blank(canvas);
  const top = 1.1 * Math.max(...values) || 1;
  /** @type {[number, number][]} */
  const points = values.map((value, index) => [
    width * (1 - (values.length - 1 - index) / (most - 1)),
    height - 1 - ((height - 3) * value) / top,
  ]);
  area(pen, points, height, "#6f86ab", "#6f86ab1f");
}

/**
 * The median and the slowest tick of each step, under the time that a tick has.
 * @param {HTMLCanvasElement} canvas
 * @param {Status} status
 */
export function drawLatency(canvas, { history, tick_hz }) {
  const { pen, width, height } = blank(canvas);
  const [left, right, ceiling, floor, budget] = [54, width - 12, 6, height - 24, 1_000 / tick_hz];
  // The scale is logarithmic, so that one stall does not flatten a whole minute.
  const top = 2.5 * Math.max(budget, ...history.tick_max_ms);
  const least = Math.min(1, ...history.tick_p50_ms.filter((ms) => ms > 0));
  const lowest = Math.max(-2, Math.floor(Math.log10(least)));
  const y = (/** @type {number} */ ms) =>
    floor - ((floor - ceiling) * Math.max(Math.log10(ms) - lowest, 0)) / (Math.log10(top) - lowest);
  const x = (/** @type {number} */ age) => right - ((right - left) * age) / (history.most - 1);

  [pen.textAlign, pen.textBaseline] = ["right", "middle"];
  for (let decade = lowest; 10 ** decade < top; decade++) {
    const ms = Number(`1e${decade}`);
    pen.fillStyle = "#212834";
    pen.fillRect(left, Math.round(y(ms)), right - left, 1);
    pen.fillStyle = DIM;
    pen.fillText(ms < 1_000 ? `${ms} ms` : `${ms / 1_000} s`, left - 6, y(ms));
  }
  pen.fillText("now", right, height - 11);
  pen.textAlign = "left";
  pen.fillText(`−${history.most * history.step_s} s`, left, height - 11);

  /** @type {[string, number[], string][]} */
  const series = [
    ["slowest", history.tick_max_ms, "#a995ff"],
    ["median", history.tick_p50_ms, "#53d5e8"],
  ];
  series.forEach(([name, values, colour], place) => {
    area(
      pen,
      values.map((ms, index) => [x(values.length - 1 - index), y(ms)]),
      floor,
      colour,
      `${colour}22`,
    );
    pen.fillStyle = colour;
    pen.fillText(name, (left + right) / 2 - 46 + 54 * place, height - 11);
  });

  pen.fillStyle = "#ff6b6b";
  for (let dash = left; dash < right - 3; dash += 7) pen.fillRect(dash, Math.round(y(budget)), 4, 1);
  pen.fillText(`one tick, ${budget.toFixed(1)} ms`, left + 2, y(budget) - 8);
}
