// One instance of the WebAssembly module, and the errors of its calls.

import { build, errors } from "./layout.js";
import { type Layout, Memory } from "./memory.js";
import type { CallError, ClientStatus } from "./types.js";

/** Why a call has failed, or why a session has ended before it began. `Unsupported` is a browser without WebTransport. */
export type ErrorCode = CallError | ClientStatus | "Unsupported";

export class TickmeshError extends Error {
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string) {
    super(message);
    this.name = "TickmeshError";
    this.code = code;
  }
}

type Call = (...parameters: number[]) => number;

/** Each client has an instance of its own, so a panic ends only that client. */
export class Library {
  readonly memory: Memory;
  /** What the module has panicked with. Its memory cannot be trusted from then on. */
  panic: TickmeshError | undefined;
  readonly #exports: WebAssembly.Exports;
  readonly #calls = new Map<string, Call>();

  static async load(wasm: string | URL | WebAssembly.Module): Promise<Library> {
    let library: Library | undefined;
    const random = (at: number, size: number): void => {
      library?.memory.bytes.set(crypto.getRandomValues(new Uint8Array(size)), at >>> 0);
    };
    try {
      const module =
        wasm instanceof WebAssembly.Module ? wasm : await WebAssembly.compile(await download(wasm));
      library = new Library((await WebAssembly.instantiate(module, { tickmesh: { random } })).exports);
      return library;
    } catch (error) {
      throw error instanceof TickmeshError
        ? error
        : new TickmeshError("System", `cannot load the client: ${error}`);
    }
  }

  private constructor(exports: WebAssembly.Exports) {
    this.#exports = exports;
    this.memory = new Memory(exports);
    this.#find("last_error");
    (exports.tickmesh_start as Call)();
  }

  /** Calls a function of the C interface. Returns false if it has nothing to give. */
  call(name: string, ...parameters: number[]): boolean {
    if (this.panic) throw this.panic;
    const call = this.#find(name);
    let result: number;
    try {
      result = call(...parameters);
    } catch (trap) {
      const text = this.#lastError();
      this.panic = new TickmeshError(
        "Panicked",
        text.includes("panicked") ? text : `the client has trapped: ${trap}`,
      );
      throw this.panic;
    }
    if (result < 0) throw new TickmeshError(errors.get(result) ?? "System", this.#lastError());
    return result === 0;
  }

  /** Runs `use` with a copy of `value` in the module's memory. */
  lend<T>(layout: Layout<T>, value: T, name: string, use: (at: number) => void): void {
    if (this.panic) throw this.panic;
    try {
      const at = this.memory.borrow(layout.size);
      layout.write(this.memory, at, value, name);
      use(at);
    } catch (error) {
      throw error instanceof RangeError ? new TickmeshError("BadArgument", error.message) : error;
    } finally {
      if (!this.panic) this.memory.release();
    }
  }

  #find(name: string): Call {
    const call = this.#calls.get(name) ?? (this.#exports[`${build.prefix}_${name}`] as Call | undefined);
    if (!call)
      throw new TickmeshError(
        "WrongHeader",
        `the module is not the client of ${build.name}: it has no ${name}`,
      );
    this.#calls.set(name, call);
    return call;
  }

  #lastError(): string {
    return this.memory.text(this.#find("last_error")() >>> 0);
  }
}

async function download(url: string | URL): Promise<ArrayBuffer> {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} answers with ${response.status}`);
  return response.arrayBuffer();
}
