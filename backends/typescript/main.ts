// Prints a connect token in base64.

import { readFileSync } from "node:fs";
import { hexToBytes } from "@noble/ciphers/utils.js";
import { issueToken, type Server } from "./token.js";

function parseServer(text: string): Server {
  const [, ip, port] = /^\[?(.+?)]?:(\d+)$/.exec(text) ?? [];
  if (!ip) throw new TypeError(`${text} is not IP:PORT`);
  return { ip, port: Number(port) };
}

const [keyFile, clientId, name, ...addresses] = process.argv.slice(2);
if (!keyFile || !clientId || name === undefined || addresses.length === 0) {
  console.error("usage: main.js KEY_FILE CLIENT_ID NAME IP:PORT...");
  process.exit(1);
}
const [firstKey = ""] = readFileSync(keyFile, "utf8").trim().split(/\s/);
const token = issueToken(hexToBytes(firstKey), {
  clientId: BigInt(clientId),
  servers: addresses.map(parseServer),
  userData: Buffer.from(name),
});
console.log(token.toString("base64"));
