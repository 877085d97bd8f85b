// The partition as shapes, in metres.

/** @import { Ranges } from "./api" */

export class Territory {
  /** @param {Ranges} ranges */
  constructor({ edition, across, square_m, runs }) {
    this.edition = edition;
    this.across = across;
    this.square = square_m;
    this.owners = new Int8Array(across * across);
    /** By worker: its range, the part in a border band, and how many squares it has, around what centre. */
    this.shards =
      /** @type {Map<number, {land: Path2D, band: Path2D, squares: number, x: number, y: number}>} */ (
        new Map()
      );
    this.borders = new Path2D();
    /** What other nodes of a mesh own. */
    this.elsewhere = new Path2D();

    for (let run = 0, at = 0; run < runs.length; run += 2) {
      const [value = 0, length = 0] = [runs[run], runs[run + 1]];
      this.owners.fill(value >> 1, at, at + length);
      for (const end = at + length; at < end; ) {
        const width = Math.min(end - at, across - (at % across));
        this.#claim(value, at % across, Math.floor(at / across), width);
        at += width;
      }
    }
    this.#traceBorders();
  }

  /** The worker, or -1 on another node. @param {number} x @param {number} y */
  ownerAt(x, y) {
    return this.owners[Math.floor(y / this.square) * this.across + Math.floor(x / this.square)];
  }

  /** @param {number} value @param {number} column @param {number} row @param {number} width */
  #claim(value, column, row, width) {
    const { square } = this;
    if (value < 0) return this.elsewhere.rect(column * square, row * square, width * square, square);
    const shard = this.shards.get(value >> 1) ?? {
      land: new Path2D(),
      band: new Path2D(),
      squares: 0,
      x: 0,
      y: 0,
    };
    this.shards.set(value >> 1, shard);
    for (const path of value & 1 ? [shard.land, shard.band] : [shard.land]) {
      path.rect(column * square, row * square, width * square, square);
    }
    shard.squares += width;
    shard.x += (((column + width / 2) * square - shard.x) * width) / shard.squares;
    shard.y += (((row + 0.5) * square - shard.y) * width) / shard.squares;
  }

  #traceBorders() {
    const { across, square, owners, borders } = this;
    for (let at = 0; at < owners.length; at++) {
      const [x, y] = [(at % across) * square, Math.floor(at / across) * square];
      if (x > 0 && owners[at] !== owners[at - 1]) {
        borders.moveTo(x, y);
        borders.lineTo(x, y + square);
      }
      if (y > 0 && owners[at] !== owners[at - across]) {
        borders.moveTo(x, y);
        borders.lineTo(x + square, y);
      }
    }
  }
}
