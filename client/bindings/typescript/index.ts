export { type ConnectOptions, connect, GameClient } from "./client.js";
export { type ErrorCode, TickmeshError } from "./library.js";
export type { Endpoint, Impairment } from "./transport.js";
export type * from "./types.js";
