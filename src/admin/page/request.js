// Requests to the API, with the admin token.

import { find } from "./kit.js";

export const token = /** @type {HTMLInputElement} */ (find("token"));

/** A request that failed, with a cause that an operator can read. */
export class Failure extends Error {
  /** @param {string} cause @param {number | "timeout" | "unreachable"} status */
  constructor(cause, status) {
    super(cause);
    this.status = status;
  }
}

/** Takes the token from a link, and out of the address bar. The tab keeps it, so that a reload needs no typing. */
function takeToken() {
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  if (linked) {
    sessionStorage.setItem("token", linked);
    history.replaceState(null, "", location.pathname);
  }
  token.value = sessionStorage.getItem("token") ?? "";
}

/**
 * Sends a GET, or a POST of `body`, and throws a `Failure` unless the server answers with success.
 * @param {string} path
 * @param {Record<string, string | number>} [body] The server works for its `seconds` before it answers.
 */
export async function request(path, body) {
  const response = await fetch(`api/v1/${path}`, {
    // A header cannot hold other characters, and neither can a token.
    headers: { Authorization: `Bearer ${token.value.replace(/[^!-~]/g, "")}` },
    signal: AbortSignal.timeout(Math.ceil(1_000 * (15 + Number(body?.seconds ?? 0)))),
    ...(body && { method: "POST", body: JSON.stringify(body) }),
  }).catch((/** @type {Error} */ error) => {
    throw error.name === "TimeoutError"
      ? new Failure("the server did not answer in time", "timeout")
      : new Failure("the server cannot be reached", "unreachable");
  });
  if (response.ok) return response;
  // An answer with no cause is a reverse proxy's, whose server is gone.
  const { error } = await response.json().catch(() => ({}));
  throw error
    ? new Failure(error, response.status)
    : new Failure(`the server cannot be reached: status ${response.status}`, "unreachable");
}

/** The same, for an answer in JSON. @param {Parameters<typeof request>} what */
export const ask = async (...what) => (await request(...what)).json();

token.addEventListener("input", () => sessionStorage.setItem("token", token.value));
addEventListener("hashchange", takeToken);
takeToken();
