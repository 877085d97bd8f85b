// How values lie in the WebAssembly module's memory, as its C interface lays them out.

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** The module's memory, and the blocks that the argument being written points to. */
export class Memory {
  readonly #memory: WebAssembly.Memory;
  readonly #allocate: (size: number) => number;
  readonly #free: (at: number, size: number) => void;
  #bytes = new Uint8Array();
  #view = new DataView(this.#bytes.buffer);
  #borrowed: [number, number][] = [];

  constructor(exports: WebAssembly.Exports) {
    this.#memory = exports.memory as WebAssembly.Memory;
    this.#allocate = exports.tickmesh_allocate as (size: number) => number;
    this.#free = exports.tickmesh_free as (at: number, size: number) => void;
  }

  /** A memory that grows leaves its old views empty. */
  get bytes(): Uint8Array {
    if (this.#bytes.length === 0) {
      this.#bytes = new Uint8Array(this.#memory.buffer);
      this.#view = new DataView(this.#memory.buffer);
    }
    return this.#bytes;
  }

  get view(): DataView {
    void this.bytes;
    return this.#view;
  }

  /** Zeroed memory that lasts as long as the module. */
  allocate(size: number): number {
    return this.#allocate(size) >>> 0;
  }

  /** Zeroed memory that lasts until `release`. */
  borrow(size: number): number {
    const at = this.allocate(size);
    this.#borrowed.push([at, size]);
    return at;
  }

  release(): void {
    for (const [at, size] of this.#borrowed.splice(0)) this.#free(at, size);
  }

  /** The text from `at` to its first zero. */
  text(at: number): string {
    const end = this.bytes.indexOf(0, at);
    return end === at ? "" : decoder.decode(this.bytes.subarray(at, end));
  }
}

/** One type's size, and its way out of the memory and into it. `write` throws if the type cannot hold the value. */
export interface Layout<T> {
  readonly size: number;
  read(memory: Memory, at: number): T;
  write(memory: Memory, at: number, value: T, path: string): void;
}

function expect(isRight: boolean, path: string, value: unknown, expected: string): void {
  if (!isRight) throw new RangeError(`\`${path}\` is ${String(value).slice(0, 80)}, not ${expected}`);
}

/** A `DataView` would cut a wrong number down in silence. */
function integer<T extends number | bigint>(
  size: number,
  [least, most]: [T, T],
  get: (view: DataView, at: number) => T,
  set: (view: DataView, at: number, value: T) => void,
): Layout<T> {
  return {
    size,
    read: (memory, at) => get(memory.view, at),
    write(memory, at, value, path) {
      const isWhole = size === 8 ? typeof value === "bigint" : Number.isInteger(value);
      const kind = size === 8 ? "a bigint" : "a whole number";
      expect(isWhole && value >= least && value <= most, path, value, `${kind} from ${least} to ${most}`);
      set(memory.view, at, value);
    },
  };
}

function small(type: `${"Int" | "Uint"}${8 | 16 | 32}`, size: number): Layout<number> {
  const [count, get, set] = [256 ** size, DataView.prototype[`get${type}`], DataView.prototype[`set${type}`]];
  return integer(
    size,
    type.startsWith("Int") ? [-count / 2, count / 2 - 1] : [0, count - 1],
    (view, at) => get.call(view, at, true),
    (view, at, value) => set.call(view, at, value, true),
  );
}

function large(type: "BigInt64" | "BigUint64", least: bigint): Layout<bigint> {
  const [get, set] = [DataView.prototype[`get${type}`], DataView.prototype[`set${type}`]];
  return integer(
    8,
    [least, least + 2n ** 64n - 1n],
    (view, at) => get.call(view, at, true),
    (view, at, value) => set.call(view, at, value, true),
  );
}

export const int8 = small("Int8", 1);
export const int16 = small("Int16", 2);
export const int32 = small("Int32", 4);
export const int64 = large("BigInt64", -(2n ** 63n));
export const uint8 = small("Uint8", 1);
export const uint16 = small("Uint16", 2);
export const uint32 = small("Uint32", 4);
export const uint64 = large("BigUint64", 0n);

export const double: Layout<number> = {
  size: 8,
  read: (memory, at) => memory.view.getFloat64(at, true),
  write(memory, at, value, path) {
    expect(Number.isFinite(value), path, value, "a finite number");
    memory.view.setFloat64(at, value, true);
  },
};

export const boolean: Layout<boolean> = {
  size: 1,
  read: (memory, at) => memory.bytes[at] === 1,
  write(memory, at, value, path) {
    expect(typeof value === "boolean", path, value, "a boolean");
    memory.bytes[at] = Number(value);
  },
};

/** The bytes of a text, with its final zero. */
function encode(value: string, path: string): Uint8Array {
  expect(
    typeof value === "string" && !value.includes("\0"),
    path,
    value,
    "a string without a zero character",
  );
  return encoder.encode(`${value}\0`);
}

export function text(most: number): Layout<string> {
  return {
    size: most + 1,
    read: (memory, at) => memory.text(at),
    write(memory, at, value, path) {
      const bytes = encode(value, path);
      expect(bytes.length <= most + 1, path, `${bytes.length - 1} bytes long`, `at most ${most}`);
      memory.bytes.set(bytes, at);
    },
  };
}

export const string: Layout<string> = {
  size: 4,
  read: (memory, at) => memory.text(uint32.read(memory, at)),
  write(memory, at, value, path) {
    const bytes = encode(value, path);
    const block = memory.borrow(bytes.length);
    memory.bytes.set(bytes, block);
    uint32.write(memory, at, block, path);
  },
};

export function option<T>(size: number, offset: number, inner: Layout<T>): Layout<T | null> {
  return {
    size,
    read: (memory, at) => (boolean.read(memory, at) ? inner.read(memory, at + offset) : null),
    write(memory, at, value, path) {
      boolean.write(memory, at, value !== null, path);
      if (value !== null) inner.write(memory, at + offset, value, path);
    },
  };
}

export function wrapped<T>(inner: Layout<T>): Layout<{ value: T }> {
  return {
    size: inner.size,
    read: (memory, at) => ({ value: inner.read(memory, at) }),
    write: (memory, at, { value }, path) => inner.write(memory, at, value, `${path}.value`),
  };
}

export function readItems<T>(memory: Memory, at: number, count: number, item: Layout<T>): T[] {
  const items: T[] = [];
  for (let place = 0; place < count; place++) items.push(item.read(memory, at + place * item.size));
  return items;
}

function writeItems<T>(memory: Memory, at: number, items: T[], item: Layout<T>, path: string): void {
  for (const [place, value] of items.entries())
    item.write(memory, at + place * item.size, value, `${path}[${place}]`);
}

export function array<T>(size: number, count: number, item: Layout<T>): Layout<T[]> {
  return {
    size,
    read: (memory, at) => readItems(memory, at, count, item),
    write(memory, at, items, path) {
      expect(items?.length === count, `${path}.length`, items?.length, `${count}`);
      writeItems(memory, at, items, item, path);
    },
  };
}

export function list<T>(size: number, most: number, offset: number, item: Layout<T>): Layout<T[]> {
  return {
    size,
    read: (memory, at) => readItems(memory, at + offset, uint32.read(memory, at), item),
    write(memory, at, items, path) {
      expect(items?.length <= most, `${path}.length`, items?.length, `at most ${most}`);
      uint32.write(memory, at, items.length, path);
      writeItems(memory, at + offset, items, item, path);
    },
  };
}

export function vec<T>(item: Layout<T>): Layout<T[]> {
  return {
    size: 8,
    read: (memory, at) => readItems(memory, uint32.read(memory, at), uint32.read(memory, at + 4), item),
    write(memory, at, items, path) {
      uint32.write(memory, at + 4, items?.length, `${path}.length`);
      const block = memory.borrow(items.length * item.size);
      uint32.write(memory, at, block, path);
      writeItems(memory, block, items, item, path);
    },
  };
}

/** An enum without values. */
export function constants<T extends string>(names: T[]): Layout<T> {
  return {
    size: 4,
    read: (memory, at) => names[uint32.read(memory, at)] as T,
    write(memory, at, value, path) {
      expect(names.includes(value), path, value, `one of ${names.join(", ")}`);
      uint32.write(memory, at, names.indexOf(value), path);
    },
  };
}

type Variant<T> = Omit<Layout<T>, "size"> & { kind: string };

/** An enum with values. */
export function union<T extends { kind: string }>(size: number, variants: Variant<T>[]): Layout<T> {
  const tag = constants(variants.map((variant) => variant.kind));
  const variantAt = (memory: Memory, at: number): Variant<T> =>
    variants[uint32.read(memory, at)] as Variant<T>;
  return {
    size,
    read: (memory, at) => variantAt(memory, at).read(memory, at),
    write(memory, at, value, path) {
      tag.write(memory, at, value?.kind, `${path}.kind`);
      variantAt(memory, at).write(memory, at, value, path);
    },
  };
}
