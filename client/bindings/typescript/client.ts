// The client that a page uses.

import * as layout from "./layout.js";
import { Library, TickmeshError } from "./library.js";
import { type Layout, readItems, string, uint32, uint64 } from "./memory.js";
import { ADDRESS_BYTES, type Impairment, type Resolve, Transport } from "./transport.js";
import type * as t from "./types.js";

export interface ConnectOptions {
  /** A connect token from your backend, in base64. */
  token: string;
  /** What differs from the defaults. A flag is 0 or 1. */
  config?: Partial<Omit<t.ClientConfig, "ownTransport" | "room">>;
  /** Whether the token is for a room. */
  room?: boolean;
  /** Finds a server's endpoint. The default suits a server with a development certificate. */
  webTransport?: Resolve;
  /** Fake lag, from the start. */
  impair?: Impairment;
  /** Where the WebAssembly is, if a bundler has moved it. */
  wasm?: string | URL | WebAssembly.Module;
  /** Gives the wait up. */
  signal?: AbortSignal;
}

/** The client updates itself once the page has not for this long, as in a hidden tab. */
const UNATTENDED_MS = 200;
/** How many messages it keeps for the page meanwhile. Further ones wait at the server. */
const KEPT_MESSAGES = 65_536;
/** More than any datagram, so that the library still finds an oversized one too long. */
const DATAGRAM_BYTES = 2_048;

/** The C interface's `build`, by which the library refuses bindings of another build of the game. */
const ofBuild: Layout<typeof layout.build> = {
  size: 32,
  read: () => layout.build,
  write(memory, at, { abiVersion, name, schemaHash, sizes }, path) {
    uint32.write(memory, at, abiVersion, path);
    string.write(memory, at + 4, name, path);
    uint64.write(memory, at + 8, schemaHash, path);
    for (const [place, size] of sizes.entries()) uint32.write(memory, at + 16 + 4 * place, size, path);
  },
};

/** Joins a server. It resolves once the client plays, and rejects with a `TickmeshError` that says why it cannot. */
export async function connect(options: ConnectOptions): Promise<GameClient> {
  if (typeof WebTransport === "undefined") {
    const cause = globalThis.isSecureContext
      ? "this browser has none"
      : "the page is neither on https nor on localhost";
    throw new TickmeshError("Unsupported", `the game needs WebTransport, and ${cause}`);
  }
  const client = new GameClient(
    await Library.load(options.wasm ?? new URL("client.wasm", import.meta.url)),
    options,
  );
  while (client.status === "Connecting" && !options.signal?.aborted)
    await new Promise((wake) => setTimeout(wake, 10));
  if (client.status === "Playing") return client;
  const error = new TickmeshError(client.status, client.statusText);
  client.close();
  throw options.signal?.aborted ? options.signal.reason : error;
}

/** One player's connection. In each frame: `setInput`, `update`, poll the notices, and draw. */
export class GameClient {
  /** The game's input that presses no key. */
  readonly defaultInput: t.GameInput;
  readonly #library: Library;
  readonly #transport: Transport;
  readonly #isInRoom: boolean;
  readonly #timer: ReturnType<typeof setInterval>;
  readonly #handle: number;
  /** Room for any result or datagram. */
  readonly #out: number;
  #input: t.GameInput;
  #lastUpdate = Number.NEGATIVE_INFINITY;
  #kept: t.GameNotice[] = [];

  /** Use `connect`. */
  constructor(library: Library, { token, config, room, webTransport, impair }: ConnectOptions) {
    const { memory } = library;
    const { ofClientConfig, ofClientStats, ofGameNotice, ofRoomNotice, ofViewEntity, input } = layout;
    const results = [ofClientStats, ofGameNotice, ofRoomNotice, ofViewEntity, input].map(
      (result) => result.size,
    );
    this.#library = library;
    this.#out = memory.allocate(Math.max(ADDRESS_BYTES + DATAGRAM_BYTES, ...results));
    this.#isInRoom = room ?? false;
    library.call("default_config_sized", this.#out, ofClientConfig.size);
    const settings = {
      ...ofClientConfig.read(memory, this.#out),
      ...config,
      ownTransport: 1,
      room: room ? 1 : 0,
    };
    library.lend(ofBuild, layout.build, "build", (build) => {
      const [text, wanted] = [memory.borrow(string.size), memory.borrow(ofClientConfig.size)];
      string.write(memory, text, token, "token");
      ofClientConfig.write(memory, wanted, settings, "config");
      const first = uint32.read(memory, text);
      const size = memory.bytes.indexOf(0, first) - first;
      library.call("connect_sized", build, first, size, wanted, ofClientConfig.size, this.#out);
    });
    this.#handle = uint32.read(memory, this.#out);
    this.defaultInput = this.#get("get_input", input) as t.GameInput;
    this.#input = this.defaultInput;
    this.#transport = new Transport((from, datagram) => this.#receive(from, datagram), webTransport);
    this.#transport.impair = impair ?? this.#transport.impair;
    this.#timer = setInterval(() => this.#unlessPanicked(() => this.#keepAlive()), 15);
  }

  /** How far the client has come. Anything past `Playing` is final. In a mesh, it is `Connecting` during a return. */
  get status(): t.ClientStatus {
    return this.#library.panic
      ? "Panicked"
      : (this.#get("get_status", layout.ofClientStatus, 0) as t.ClientStatus);
  }

  /** The same in words for the player, with the cause. */
  get statusText(): string {
    if (this.#library.panic) return this.#library.panic.message;
    const hasFailed = this.status === "NoAnswer" && this.#transport.failure !== "";
    this.#call("get_status", this.#out, this.#out + 4);
    return (
      string.read(this.#library.memory, this.#out + 4) + (hasFailed ? ` (${this.#transport.failure})` : "")
    );
  }

  /** Fake lag, which may be changed at any time. */
  get impair(): Impairment {
    return this.#transport.impair;
  }

  set impair(impairment: Impairment) {
    this.#transport.impair = impairment;
  }

  /** Hears of each datagram, for a netgraph. It is `lost` if the fake lag drops it. */
  set onDatagram(listener: Transport["onDatagram"]) {
    this.#transport.onDatagram = listener;
  }

  /** Sets the input for every tick from now on. */
  setInput(input: t.GameInput): void {
    this.#giveInput(input);
    this.#input = input;
  }

  /** One frame's work. Returns how many ticks took the input: keep a short key press in it until that is not 0. */
  update(): number {
    if (performance.now() - this.#lastUpdate > UNATTENDED_MS) this.#giveInput(this.#input);
    this.#lastUpdate = performance.now();
    return this.#advance();
  }

  /** The avatar to draw: predicted, between ticks, with corrections smoothed. */
  avatar(): t.ViewEntity | undefined {
    return this.#get("get_avatar", layout.ofViewEntity);
  }

  /** The avatar exactly after the newest input. */
  predicted(): t.ViewEntity | undefined {
    return this.#get("get_predicted", layout.ofViewEntity);
  }

  /** The other entities to draw, in no order. */
  entities(): t.ViewEntity[] {
    const { memory } = this.#library;
    this.#call("get_entities", this.#out, this.#out + 4);
    return readItems(
      memory,
      uint32.read(memory, this.#out),
      uint32.read(memory, this.#out + 4),
      layout.ofViewEntity,
    );
  }

  /** The next message or event of a shared world. Poll until there is none, in every frame. */
  pollNotice(): t.GameNotice | undefined {
    return this.#kept.shift() ?? this.#get("poll_notice", layout.ofGameNotice);
  }

  /** The same for a room. */
  pollRoomNotice(): t.RoomNotice | undefined {
    return this.#get("poll_room_notice", layout.ofRoomNotice);
  }

  /** Queues a message for the game. */
  send(message: t.GameMessage, delivery: t.MessageDelivery = "Reliable"): void {
    this.#library.lend(layout.message, message, "message", (at) => {
      layout.ofMessageDelivery.write(this.#library.memory, this.#out, delivery, "delivery");
      this.#call("send", at, uint32.read(this.#library.memory, this.#out));
    });
  }

  /** Asks for other rates. `stats` shows what is granted. */
  setRates(bytesPerS: number, updateHz: number, commandHz: number): void {
    this.#call("set_rates", bytesPerS, updateHz, commandHz);
  }

  /** Narrows what the server sends. */
  setInterest(interest: t.ClientInterest): void {
    const { ofClientInterest } = layout;
    this.#library.lend(ofClientInterest, interest, "interest", (at) => {
      this.#call("set_interest_sized", at, ofClientInterest.size);
    });
  }

  /** The server's world, once the client plays. */
  world(): t.WorldInfo | undefined {
    return this.#get("get_world_sized", layout.ofWorldInfo, layout.ofWorldInfo.size);
  }

  /** Measurements and totals. */
  stats(): t.ClientStats {
    const stats = this.#get(
      "get_stats_sized",
      layout.ofClientStats,
      layout.ofClientStats.size,
    ) as t.ClientStats;
    return { ...stats, sendErrors: BigInt(this.#transport.unsent) };
  }

  /** Leaves the server. */
  close(): void {
    clearInterval(this.#timer);
    this.#unlessPanicked(() => {
      this.#call("disconnect");
      this.#advance();
    });
    this.#transport.close();
  }

  #call(name: string, ...parameters: number[]): boolean {
    return this.#library.call(name, this.#handle, ...parameters);
  }

  #get<T>(name: string, result: Layout<T>, ...parameters: number[]): T | undefined {
    return this.#call(name, this.#out, ...parameters)
      ? result.read(this.#library.memory, this.#out)
      : undefined;
  }

  #giveInput(input: t.GameInput): void {
    this.#library.lend(layout.input, input, "input", (at) => this.#call("set_input", at));
  }

  #advance(): number {
    const { memory } = this.#library;
    this.#call("update", performance.now() / 1_000, this.#out);
    const [taken, payload] = [uint32.read(memory, this.#out), this.#out + ADDRESS_BYTES + 4];
    while (this.#call("transmit", this.#out)) {
      const datagram = memory.bytes.subarray(
        payload,
        payload + uint32.read(memory, this.#out + ADDRESS_BYTES),
      );
      this.#transport.send(memory.bytes.subarray(this.#out, this.#out + ADDRESS_BYTES), datagram);
    }
    return taken;
  }

  #receive(from: Uint8Array, datagram: Uint8Array): void {
    this.#unlessPanicked(() => {
      const [payload, size] = [this.#out + ADDRESS_BYTES, Math.min(datagram.length, DATAGRAM_BYTES)];
      this.#library.memory.bytes.set(from, this.#out);
      this.#library.memory.bytes.set(datagram.subarray(0, size), payload);
      this.#call("receive", performance.now() / 1_000, this.#out, payload, size);
      // A hidden tab gets no frames and few timers, but it still gets its datagrams.
      this.#keepAlive();
    });
  }

  /** While the page makes no frames, gives the default input, keeps messages, and drops events, which would be stale. */
  #keepAlive(): void {
    if (performance.now() - this.#lastUpdate <= UNATTENDED_MS) return;
    this.#giveInput(this.defaultInput);
    this.#advance();
    while (!this.#isInRoom && this.#kept.length < KEPT_MESSAGES) {
      const notice = this.#get("poll_notice", layout.ofGameNotice);
      if (!notice) break;
      if (notice.kind === "Message") this.#kept.push(notice);
    }
    if (!["Connecting", "Playing"].includes(this.status)) {
      clearInterval(this.#timer);
      this.#transport.close();
    }
  }

  /** Work that no call of the page has started. The page learns of a panic in it from `status`, or its next call. */
  #unlessPanicked(work: () => void): void {
    try {
      work();
    } catch (error) {
      if (error !== this.#library.panic) throw error;
      clearInterval(this.#timer);
      this.#transport.close();
    }
  }
}
