// Issues a tickmesh connect token. docs/tokens.md has the layout.

import { randomBytes } from "node:crypto";
import { isIPv4, isIPv6 } from "node:net";
import { xchacha20poly1305 } from "@noble/ciphers/chacha.js";

const VERSION = Buffer.from("NETCODE 1.03\0");
const USER_DATA_BYTES = 256;

export interface Server {
  ip: string;
  port: number;
}

export interface TokenOptions {
  /** A bigint, because a number loses the low bits of an id above 2^53. */
  clientId: bigint;
  servers: readonly Server[];
  userData: Uint8Array;
  protocolId?: bigint;
  expiresInSeconds?: number;
  timeoutSeconds?: number;
}

function littleEndian(size: number, value: number | bigint): Buffer {
  const integer = BigInt(value);
  if (integer !== BigInt.asUintN(8 * size, integer)) {
    throw new RangeError(`${value} is not from 0 to 2^${8 * size} - 1`);
  }
  const bytes = Buffer.alloc(8);
  bytes.writeBigUInt64LE(integer);
  return bytes.subarray(0, size);
}

function ipv6Groups(ip: string): number[] {
  // The URL parser rewrites every form of the address as hex groups, with at most one "::".
  const halves = new URL(`udp://[${ip}]`).hostname.slice(1, -1).split("::");
  const [head = [], tail = []] = halves.map((half) => half.split(":").filter(Boolean));
  const zeros = Array<string>(8 - head.length - tail.length).fill("0");
  return [...head, ...zeros, ...tail].map((group) => Number.parseInt(group, 16));
}

function encodeAddress({ ip, port }: Server): Buffer {
  if (isIPv4(ip)) return Buffer.from([1, ...ip.split(".").map(Number), ...littleEndian(2, port)]);
  if (!isIPv6(ip)) throw new TypeError(`${ip} is not an IP address`);
  // Each group is little-endian, unlike in network order.
  return Buffer.concat([Buffer.of(2), ...[...ipv6Groups(ip), port].map((it) => littleEndian(2, it))]);
}

/** Returns the 2,048 bytes that let one client join one of the servers. */
export function issueToken(key: Uint8Array, options: TokenOptions): Buffer {
  const { clientId, servers, userData } = options;
  const { protocolId = 1n, expiresInSeconds = 300, timeoutSeconds = 10 } = options;
  if (servers.length < 1 || servers.length > 32) throw new RangeError("a token lists 1 to 32 servers");
  if (userData.length > USER_DATA_BYTES) {
    throw new RangeError(`the user data has ${userData.length} bytes; the limit is 256`);
  }

  const nowMs = Date.now();
  const created = Math.floor(nowMs / 1000);
  const expires = littleEndian(8, created + expiresInSeconds);
  const protocol = littleEndian(8, protocolId);
  const nonce = Buffer.concat([Buffer.from("tmi1"), littleEndian(8, nowMs), randomBytes(12)]);

  const shared = Buffer.concat([
    littleEndian(4, timeoutSeconds),
    littleEndian(4, servers.length),
    ...servers.map(encodeAddress),
    randomBytes(64), // One session key for each direction.
  ]);

  // Given a length, Buffer.concat pads with zeros.
  const plain = Buffer.concat([littleEndian(8, clientId), shared, userData], 1008);
  const associated = Buffer.concat([VERSION, protocol, expires]);
  const sealed = xchacha20poly1305(key, nonce, associated).encrypt(plain);

  return Buffer.concat([VERSION, protocol, littleEndian(8, created), expires, nonce, sealed, shared], 2048);
}
