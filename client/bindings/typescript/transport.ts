// Carries a client's datagrams over WebTransport, with one session for each server that it talks to.

/** Where a server takes WebTransport. A development certificate needs its SHA-256, in hex. */
export interface Endpoint {
  url: string;
  certificateHash?: string;
}

/** Finds the endpoint of the server that a token names by this IP address and port. An IPv6 address is in brackets. */
export type Resolve = (ip: string, port: number) => Endpoint | Promise<Endpoint>;

/** Fake lag, in each direction. `loss` is from 0 to 1. */
export interface Impairment {
  latencyMs: number;
  loss: number;
}

export const ADDRESS_BYTES = 20;
/** How many may wait to be written. */
const QUEUED_DATAGRAMS = 32;
/** A session that has failed is opened anew after this long. */
const RETRY_MS = 500;
/** A session that has been given no datagram for this long is closed. */
const IDLE_MS = 15_000;

/** What `serve --webtransport` does by default: the next port, with a development certificate. */
async function development(ip: string, port: number): Promise<Endpoint> {
  const url = `http://${ip}:${port + 1}/certificate-hash`;
  const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(5_000) }).catch(
    (error) => {
      throw new Error(
        `${url} does not answer, so the server has no --webtransport or has its own certificate: ${error}`,
      );
    },
  );
  return { url: `https://${ip}:${port + 1}/`, certificateHash: (await response.text()).trim() };
}

/** The IP address and the port in the C interface's `address`. */
function parse(address: Uint8Array): [string, number] {
  const view = new DataView(address.buffer, address.byteOffset);
  const groups = Array.from({ length: 8 }, (_, group) => view.getUint16(4 + 2 * group).toString(16));
  const ip = view.getUint16(0, true) === 4 ? address.subarray(4, 8).join(".") : `[${groups.join(":")}]`;
  return [ip, view.getUint16(2, true)];
}

interface Session {
  lastUsed: number;
  transport?: WebTransport;
  /** Once it is open. */
  writer?: WritableStreamDefaultWriter<Uint8Array>;
}

export class Transport {
  impair: Impairment = { latencyMs: 0, loss: 0 };
  onDatagram: ((direction: "in" | "out", bytes: number, lost: boolean) => void) | undefined;
  /** Why a session has last failed, if none has opened since. */
  failure = "";
  /** Datagrams that had no open session to go by, or found its queue full. */
  unsent = 0;
  readonly #sessions = new Map<string, Session>();
  readonly #receive: (address: Uint8Array, datagram: Uint8Array) => void;
  readonly #resolve: Resolve;

  constructor(receive: (address: Uint8Array, datagram: Uint8Array) => void, resolve: Resolve = development) {
    this.#receive = receive;
    this.#resolve = resolve;
  }

  /** A datagram that cannot go is lost, as on UDP. The client repeats what matters. */
  send(address: Uint8Array, datagram: Uint8Array): void {
    const key = address.join();
    let session = this.#sessions.get(key);
    if (!session) {
      session = { lastUsed: 0 };
      this.#sessions.set(key, session);
      void this.#run(key, address.slice(), session);
    }
    session.lastUsed = performance.now();
    const [writer, copy] = [session.writer, datagram.slice()];
    // A queue that grew while the page is starved would delay every later input.
    if (writer && (writer.desiredSize ?? 0) > -QUEUED_DATAGRAMS)
      this.#pass("out", copy, () => writer.write(copy).catch(() => this.unsent++));
    else this.unsent++;
    this.#close((other) => other.lastUsed < session.lastUsed - IDLE_MS);
  }

  /** Closes every session, once the last datagrams have had time to leave. */
  close(): void {
    setTimeout(() => this.#close(() => true), this.impair.latencyMs + 100);
  }

  #close(isDone: (session: Session) => boolean): void {
    for (const [key, session] of this.#sessions) {
      if (!isDone(session)) continue;
      this.#sessions.delete(key);
      session.transport?.close();
    }
  }

  #pass(direction: "in" | "out", datagram: Uint8Array, deliver: () => void): void {
    const isLost = Math.random() < this.impair.loss;
    try {
      this.onDatagram?.(direction, datagram.length, isLost);
    } catch (error) {
      reportError(error);
    }
    if (isLost) return;
    if (this.impair.latencyMs > 0) setTimeout(deliver, this.impair.latencyMs);
    else deliver();
  }

  async #run(key: string, address: Uint8Array, session: Session): Promise<void> {
    try {
      const { url, certificateHash } = await this.#resolve(...parse(address));
      if (this.#sessions.get(key) !== session) return;
      const value = Uint8Array.from(certificateHash?.match(/../g) ?? [], (digits) =>
        Number.parseInt(digits, 16),
      );
      const options = certificateHash ? { serverCertificateHashes: [{ algorithm: "sha-256", value }] } : {};
      const transport = new WebTransport(url, { ...options, congestionControl: "low-latency" });
      session.transport = transport;
      // The reads below fail with the same error.
      transport.closed.catch(() => {});
      await transport.ready;
      // Browsers differ in which of the two they have.
      const datagrams: WebTransportDatagramDuplexStream & { createWritable?(): WritableStream } =
        transport.datagrams;
      session.writer = (datagrams.createWritable?.() ?? datagrams.writable).getWriter();
      this.failure = "";
      const reader: ReadableStreamDefaultReader<Uint8Array> = datagrams.readable.getReader();
      for (let next = await reader.read(); !next.done; next = await reader.read()) {
        const datagram = next.value;
        this.#pass("in", datagram, () => this.#receive(address, datagram));
      }
    } catch (error) {
      this.failure = String(error);
    }
    session.writer = undefined;
    setTimeout(() => this.#close((other) => other === session), RETRY_MS);
  }
}
