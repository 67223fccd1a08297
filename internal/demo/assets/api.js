// Requests to the demo's API.

/**
 * @typedef {object} Answer
 * @property {number} status It is 0 if no answer came.
 * @property {boolean} ok
 * @property {boolean} replayed
 * @property {any} body The result, or a problem with code, detail and fields.
 */

let csrfToken = document.getElementById("csrf")?.getAttribute("content") ?? "";

/**
 * Sends a request. It does not throw.
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @param {string} [key] An idempotency key.
 * @returns {Promise<Answer>}
 */
export async function request(method, path, body, key) {
  const headers = new Headers({ "Content-Type": "application/json", "X-CSRF-Token": csrfToken });
  if (key) headers.set("Idempotency-Key", key);
  try {
    const response = await fetch(path, { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(20_000) });
    // A login in another tab changes the token.
    csrfToken = response.headers.get("X-CSRF-Token") ?? csrfToken;
    return { status: response.status, ok: response.ok, replayed: response.headers.has("Idempotent-Replayed"), body: await response.json() };
  } catch {
    return { status: 0, ok: false, replayed: false, body: { detail: "The server did not answer. It is safe to try again." } };
  }
}

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * Returns a function that sends one form's writes. It keeps its key until the write
 * has succeeded or is changed, so a retry after a lost answer cannot write twice.
 * @param {string} method
 * @param {string} path
 * @returns {(body: object) => Promise<Answer>}
 */
export function writer(method, path) {
  let pending = "", key = "";
  return async body => {
    if (pending !== JSON.stringify(body)) [pending, key] = [JSON.stringify(body), newKey()];
    const answer = await request(method, path, body, key);
    if (answer.ok) pending = "";
    return answer;
  };
}
