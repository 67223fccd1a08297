// writegate's browser module: writes that happen once, and streams that resume.
// It has no imports and needs no build step. The manual is docs/clients.md.

/**
 * An error, as the gate sends it. The module's own have the same shape.
 * @typedef {object} Problem
 * @property {string} code
 * @property {string} detail A message for the user.
 * @property {boolean} retryable
 * @property {string} [request_id]
 * @property {Record<string, unknown>} [details]
 * @property {{field: string, code?: string, message: string}[]} [fields]
 */

/**
 * @template T
 * @typedef {object} Done
 * @property {"done"} outcome
 * @property {number} status
 * @property {T} value
 * @property {boolean} replayed An earlier attempt did the write, and this is its result.
 */

/**
 * @typedef {object} NotDone
 * @property {"failed" | "unknown" | "earlier"} outcome "failed": it has not happened.
 *   "unknown": it may have. "earlier": another version of it reached the server first, and this one was not written.
 * @property {number} status It is 0 if no answer came.
 * @property {Problem} problem
 * @property {number} retryAfter The milliseconds that the server asked to wait, or 0.
 */

/**
 * @template T
 * @typedef {Done<T> | NotDone} Answer
 */

/**
 * @typedef {object} ClientOptions
 * @property {string} user The id of the actor whom the page was made for, or "" for a visitor.
 * @property {string} [csrfToken] Without it, the first write takes one more request.
 * @property {string} [baseURL] It goes before each path. Default: the page's origin.
 * @property {() => HeadersInit | Promise<HeadersInit>} [headers] More headers for each request, such as Authorization.
 * @property {number} [timeout] The milliseconds that one attempt may take. Default 20,000.
 * @property {number} [retryFor] No retry begins later than this many milliseconds after the call. Default 15,000.
 */

/**
 * @typedef {object} SendOptions
 * @property {AbortSignal} [signal] It stops the waiting. It cannot take a write back.
 * @property {(answer: NotDone, wait: number) => void} [onRetry] It is called before each pause.
 */

/**
 * @typedef {object} WriterOptions
 * @property {string} [name] It tells apart forms with the same method and path, such as one for each row.
 * @property {number} [keyLife] The action's Idempotency.TTL, in milliseconds. Default 24 hours.
 * @property {number} [doubleClick] For this many milliseconds after a success, the same body is the same write. Default 1,000.
 */

/**
 * One form's writes.
 * @template In, Out
 * @typedef {object} Writer
 * @property {(body: In, options?: SendOptions) => Promise<Answer<Out>>} send
 * @property {() => boolean} pending Whether a write has been sent, from any tab, whose outcome is not known.
 * @property {() => void} forget Makes the next send a new write, once the user has seen what became of the last.
 */

/**
 * @typedef {object} LiveEvent
 * @property {string} name
 * @property {string} channel
 * @property {any} data
 * @property {string} [turn]
 * @property {string} [step]
 * @property {number} [attempt]
 * @property {number} [seq]
 * @property {boolean} restarted The step has started again: drop what it has shown so far.
 * @property {boolean} gap Some of this attempt's events before this one were lost.
 */

/** @typedef {"connecting" | "live" | "stalled" | "reconnecting" | "refused"} StreamState */

/**
 * @typedef {object} FollowOptions
 * @property {(event: {name: string, data: any, cursor: string}) => void} [onEvent] It gets each stored event once, in order.
 * @property {(event: LiveEvent) => void} [onLive]
 * @property {() => unknown} [onReset] It loads the state: when the stream begins without a cursor, and when events
 *   cannot be caught up on. Events wait for its promise. If that rejects, the stream reconnects and calls it again.
 * @property {(state: StreamState, problem?: Problem) => void} [onState] "refused" is final.
 * @property {string} [cursor] Where to resume.
 * @property {string[]} [channels] For a stream whose client names them.
 */

/**
 * @typedef {object} Stream
 * @property {() => string} cursor Where another stream can resume. It is empty while the state is still to be loaded.
 * @property {() => void} close
 */

/**
 * @typedef {object} Client
 * @property {<Out = any>(method: string, path: string, body?: unknown, options?: SendOptions & {key?: string}) => Promise<Answer<Out>>} request
 *   Sends a read, or a write whose key, if any, the caller looks after.
 * @property {<In = unknown, Out = any>(method: string, path: string, options?: WriterOptions) => Writer<In, Out>} writer
 * @property {(path: string, options: FollowOptions) => Stream} follow
 */

const day = 24 * 60 * 60 * 1000;

/** The module's own problems. */
const messages = {
  no_answer: "The server did not answer.",
  bad_answer: "The answer did not come from the application.",
  aborted: "The request was stopped.",
  busy: "The previous version is still being sent.",
  key_expired: "An earlier attempt may have gone through. Check that before you send this again.",
  user_changed: "Someone else has logged in on this browser. Reload the page.",
};

/** @type {(outcome: NotDone["outcome"], code: keyof typeof messages, retryable?: boolean) => NotDone} */
const own = (outcome, code, retryable = false) => ({ outcome, status: 0, retryAfter: 0, problem: { code, detail: messages[code], retryable } });

/**
 * Returns a random idempotency key.
 * @returns {string}
 */
export function newKey() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), byte => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * Returns a client for one user. Make a new one after a login.
 * @param {ClientOptions} options
 * @returns {Client}
 */
export function createClient({ user, csrfToken = "", baseURL = "", headers = () => ({}), timeout = 20_000, retryFor = 15_000 }) {
  if (typeof user !== "string") throw new TypeError('writegate: createClient needs user: the actor\'s id as a string, or "" for a visitor');
  const base = baseURL.replace(/\/+$/, "");
  /** @type {Map<string, Writer<any, any>>} */
  const writers = new Map();
  sweep();

  /** @type {(path: string) => URL} */
  const locate = path => new URL(base ? `${base}/${path.replace(/^\//, "")}` : path, location.href);

  /** @type {(call: Call) => Promise<Answer<any>>} */
  async function attempt({ method, url, text, key, signal }) {
    const sent = new Headers(await headers()), write = !isRead(method);
    if (signal?.aborted) return own("failed", "aborted");
    if (text !== undefined) sent.set("Content-Type", "application/json");
    if (key) sent.set("Idempotency-Key", key);
    if (write && csrfToken) sent.set("X-CSRF-Token", csrfToken);
    if (write && user) sent.set("X-Expected-User", encodeURIComponent(user));
    const limit = AbortSignal.any([AbortSignal.timeout(timeout), ...(signal ? [signal] : [])]);
    // Outside the try, so that a mistake such as a GET with a body is thrown.
    const outgoing = new Request(url, { method, headers: sent, body: text, credentials: "include", signal: limit });
    try {
      const response = await fetch(outgoing), answer = await interpret(response, method);
      const sameUser = answer.outcome !== "done" && answer.problem.code === "csrf_invalid" ? answer.problem.details?.same_user : undefined;
      if (sameUser === false) return { ...own("failed", "user_changed"), status: answer.status };
      // The old token is what keeps this page's forms from being sent as somebody else,
      // for whom their keys would be new. So a token is not taken from just any answer.
      if (sameUser || !user) csrfToken = response.headers.get("X-CSRF-Token") ?? csrfToken;
      return answer;
    } catch {
      return signal?.aborted ? own("unknown", "aborted") : own("unknown", "no_answer", true);
    }
  }

  /** @type {(call: Call) => Promise<Answer<any>>} */
  async function retry(call) {
    const read = isRead(call.method), giveUp = Math.min(Date.now() + retryFor, call.until ?? Infinity);
    // The gate ignores the key of a visitor, unless the action has a scope for it.
    const repeatable = read || Boolean(call.key && user);
    for (let tries = 0, unsure = call.unsure, renewed = false; ; tries++) {
      const token = csrfToken, answer = await attempt(call);
      if (answer.outcome === "done") return answer;
      const { code, retryable } = answer.problem, lost = answer.outcome === "unknown";
      if (code === "csrf_invalid" && token !== csrfToken && !renewed) {
        renewed = true;
        continue;
      }
      unsure ||= lost;
      // Most refusals come before the key is looked up, and say nothing of an earlier attempt.
      if (read) answer.outcome = "failed";
      else if (code === "idempotency_conflict") answer.outcome = "earlier";
      else if (unsure && !(call.key && conclusive.has(answer))) answer.outcome = "unknown";

      const wait = Math.max(answer.retryAfter, backoff(tries));
      if (!retryable || (lost && !repeatable) || Date.now() + wait > giveUp) return answer;
      notify(call.onRetry, answer, wait);
      await pause(wait, call.signal);
      // A laptop may have slept through the key's life.
      if (call.signal?.aborted || Date.now() > (call.until ?? Infinity)) return answer;
    }
  }

  return {
    request: (method, path, body, options) => retry({ ...options, method: method.toUpperCase(), url: locate(path), text: JSON.stringify(body) }),
    writer(method, path, options = {}) {
      const target = { method: method.toUpperCase(), url: locate(path) };
      // The query is left out, since it is input, which may be secret.
      const slot = JSON.stringify([user, target.method, target.url.origin + target.url.pathname, options.name ?? ""]);
      // A component that is rendered again gets the writer that knows its last attempt.
      const id = slot + target.url.search;
      const writer = writers.get(id) ?? newWriter(storagePrefix + slot, call => retry({ ...call, ...target }), options);
      writers.set(id, writer);
      return writer;
    },
    follow: (path, options) => follow(locate(path), headers, timeout, options),
  };
}

// Answers

/** @typedef {SendOptions & {method: string, url: URL, text?: string, key?: string, unsure?: boolean, until?: number}} Call */

/** @type {(method: string) => boolean} */
const isRead = method => method === "GET" || method === "HEAD";

/**
 * The refusals that also rule out earlier attempts: a stored one, and that of a revision,
 * which comes after the key was found unused and would meet a latecomer too.
 * @type {WeakSet<NotDone>}
 */
const conclusive = new WeakSet();

/** @type {(response: Response, method: string) => Promise<Answer<any>>} */
async function interpret(response, method) {
  const { status, headers } = response, type = headers.get("Content-Type") ?? "";
  const text = await response.text(), replayed = headers.has("Idempotent-Replayed");
  const value = /^application\/(problem\+)?json/i.test(type) ? parse(text) : undefined;
  // A login page that a proxy has redirected to is no success.
  if (response.ok && (isRead(method) || !response.redirected) && (value !== undefined || status === 204 || method === "HEAD")) {
    return { outcome: "done", status, value, replayed };
  }
  const retryAfter = waitOf(headers.get("Retry-After"));
  if (typeof value?.code !== "string" || typeof value.retryable !== "boolean") {
    return { ...own("unknown", "bad_answer", status >= 500 || status === 408 || status === 429), status, retryAfter };
  }
  const open = (status >= 500 && status !== 503) || value.code === "idempotency_in_progress" || value.code === "ownership_lost";
  /** @type {NotDone} */
  const answer = { outcome: open ? "unknown" : "failed", status, problem: value, retryAfter };
  if (replayed || value.code === "revision_conflict") conclusive.add(answer);
  return answer;
}

/** @type {(text: string) => any} */
function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Retry-After is seconds or a date. @type {(header: string | null) => number} */
const waitOf = header => Math.max(0, (/^\d+$/.test(header ?? "") ? Number(header) * 1000 : Date.parse(header ?? "") - Date.now()) || 0);

/** @type {(tries: number) => number} */
const backoff = tries => Math.min(250 * 2 ** tries, 10_000) * (1 + Math.random());

/** @type {(wait: number, signal?: AbortSignal) => Promise<void>} */
const pause = (wait, signal) => new Promise(resume => {
  const end = () => {
    clearTimeout(timer);
    signal?.removeEventListener("abort", end);
    resume();
  };
  const timer = setTimeout(end, signal?.aborted ? 0 : Math.min(wait, day));
  signal?.addEventListener("abort", end);
});

/** A listener's mistake must not end a retry or a stream. @type {<A extends unknown[]>(listener: ((...args: A) => void) | undefined, ...args: A) => void} */
function notify(listener, ...args) {
  try {
    listener?.(...args);
  } catch (error) {
    reportError(error);
  }
}

// Intents
//
// An intent begins when a form is sent, and ends when its outcome is known. It keeps its key
// whatever is typed meanwhile: the server compares the bodies, so that nothing of a form is
// stored here, not even a hash.

/** @typedef {{key: string, expires: number, sender: string}} Intent */

const storagePrefix = "writegate ";

/** Storage may be forbidden or full. Keys then last as long as the page. @type {<T>(use: (storage: Storage) => T) => T | undefined} */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return undefined;
  }
}

/** @type {(slot: string) => Intent | undefined} */
function stored(slot) {
  const intent = withStorage(storage => parse(storage.getItem(slot) ?? ""));
  return /^[0-9a-f]{32}$/.test(intent?.key) && typeof intent.expires === "number" ? intent : undefined;
}

/** An expired intent stays for a week, to warn a user who comes back to its form. */
function sweep() {
  withStorage(storage => Object.keys(storage)
    .filter(slot => slot.startsWith(storagePrefix + "[") && (stored(slot)?.expires ?? 0) < Date.now() - 7 * day)
    .forEach(slot => storage.removeItem(slot)));
}

/** @type {(slot: string, retry: (call: Omit<Call, "method" | "url">) => Promise<Answer<any>>, options: WriterOptions) => Writer<any, any>} */
function newWriter(slot, retry, { keyLife = day, doubleClick = 1000 }) {
  /** It outlasts the stored one: this tab's user has not seen what another tab has learnt. @type {Intent | undefined} */
  let mine;
  /** @type {{text: string, answer: Promise<Answer<any>>, running: boolean} | undefined} */
  let last;

  /** @param {Intent} intent */
  function keep(intent) {
    mine = intent;
    if ((stored(slot) ?? intent).key === intent.key) withStorage(storage => storage.setItem(slot, JSON.stringify(intent)));
  }

  /** @param {Intent | undefined} intent */
  function end(intent) {
    mine = undefined;
    if (stored(slot)?.key === intent?.key) withStorage(storage => storage.removeItem(slot));
  }

  /** @type {(text: string, options?: SendOptions) => Promise<Answer<any>>} */
  async function run(text, options) {
    const earlier = mine ?? stored(slot);
    if (earlier && earlier.expires <= Date.now()) {
      // The server may have forgotten the key. Sending again is the user's decision.
      end(earlier);
      return own("unknown", "key_expired");
    }
    const intent = { key: earlier?.key ?? newKey(), expires: earlier?.expires ?? Date.now() + keyLife, sender: newKey() };
    keep(intent); // First, since the page may be gone before the answer comes.
    const answer = await retry({ ...options, text, key: intent.key, unsure: Boolean(earlier), until: intent.expires });
    const now = stored(slot), shared = now?.key === intent.key && now.sender !== intent.sender;
    if (answer.outcome === "failed" && shared) mine = undefined; // Another tab's attempt may yet succeed.
    else if (answer.outcome !== "unknown") end(intent);
    return answer;
  }

  return {
    send(body, options) {
      const text = JSON.stringify(body);
      if (last && last.text === text) return last.answer;
      if (last?.running) return Promise.resolve(own("failed", "busy"));
      const sending = { text, answer: run(text, options), running: true };
      last = sending;
      const drop = () => void (last === sending && (last = undefined));
      sending.answer.then(answer => {
        sending.running = false;
        // A quick answer arrives between the two clicks of a double click. The second must
        // not repeat a success, nor pass for a decision about a warning that nobody has read.
        const ended = answer.outcome === "done" || answer.outcome === "earlier" || answer.problem.code === "key_expired";
        if (ended && doubleClick > 0) setTimeout(drop, doubleClick);
        else drop();
      }, drop);
      return sending.answer;
    },
    pending: () => Boolean(mine ?? stored(slot)),
    forget() {
      end(mine ?? stored(slot));
      if (!last?.running) last = undefined;
    },
  };
}

// Streams
//
// They are read with fetch, because an EventSource shows neither heartbeats nor why it was refused.

/** @type {(url: URL, headers: NonNullable<ClientOptions["headers"]>, timeout: number, options: FollowOptions) => Stream} */
function follow(url, headers, timeout, { onEvent, onLive, onReset, onState, cursor = "", channels = [] }) {
  const closed = new AbortController(), track = liveTracker();
  for (const channel of channels) url.searchParams.append("channel", channel);
  let loaded = cursor !== "", tries = 0, state = "";

  /** @type {(next: StreamState, problem?: Problem) => void} */
  function enter(next, problem) {
    if (!closed.signal.aborted && (next !== state || problem)) notify(onState, next, problem);
    state = next;
  }

  /** Reads one connection to its end. @returns {Promise<{next: StreamState, wait: number, problem?: Problem}>} */
  async function connect() {
    const connection = new AbortController();
    let timer = 0, heartbeat = 15_000, wait = 0;
    /** @param {number} silence */
    const watch = silence => {
      clearTimeout(timer);
      timer = setTimeout(() => connection.abort(), silence);
    };
    try {
      if (cursor) url.searchParams.set("cursor", cursor);
      const sent = await headers();
      watch(timeout);
      const signal = AbortSignal.any([closed.signal, connection.signal]);
      const response = await fetch(url, { headers: sent, credentials: "include", cache: "no-store", signal });
      if (!response.ok || !response.body || !response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
        const answer = await interpret(response, "GET");
        const { problem, retryAfter } = answer.outcome === "done" ? own("failed", "bad_answer") : answer;
        return { next: answer.outcome === "failed" && !problem.retryable ? "refused" : "reconnecting", wait: retryAfter, problem };
      }
      const began = Date.now();
      for await (const message of messagesOf(response.body, () => watch(2 * heartbeat + 1000))) {
        if (closed.signal.aborted) break;
        const [, note, value] = /^(closed|heartbeat) (.+)/.exec(message.comment ?? "") ?? [];
        if (note === "closed") {
          const problem = { code: String(parse(value)), detail: "The stream was interrupted.", retryable: true };
          return { next: "reconnecting", wait: Number(message.retry) || 0, problem };
        }
        if (note === "heartbeat") heartbeat = Number(value) || heartbeat;
        wait = Number(message.retry) || wait;
        if (message.event === "reset") loaded = false;
        if (!loaded) {
          clearTimeout(timer); // Nothing is read meanwhile.
          await onReset?.();
          loaded = true;
          if (closed.signal.aborted) break;
        }
        watch(2 * heartbeat + 1000);
        enter("live");
        // A connection that opens and then fails at once must not reset the backoff.
        if (Date.now() - began > 5000) tries = 0;
        cursor = message.id ?? cursor;
        if (message.data === undefined || message.event === "reset") continue;
        const data = JSON.parse(message.data), live = message.id === undefined && track(data);
        if (live) notify(onLive, live);
        else if (message.id !== undefined) notify(onEvent, { name: message.event ?? "message", data, cursor });
      }
      return { next: "reconnecting", wait };
    } catch {
      return { next: connection.signal.aborted && state === "live" ? "stalled" : "reconnecting", wait };
    } finally {
      clearTimeout(timer);
      connection.abort();
    }
  }

  queueMicrotask(async () => {
    enter("connecting");
    while (!closed.signal.aborted) {
      const { next, wait, problem } = await connect();
      enter(next, problem);
      if (next === "refused") return;
      await pause(Math.max(wait, backoff(tries++)), closed.signal);
    }
  });
  return { cursor: () => loaded ? cursor : "", close: () => closed.abort() };
}

/**
 * Yields the messages of the gate's event stream, each of whose fields is one line. One that is cut short is dropped.
 * @param {ReadableStream<Uint8Array>} body
 * @param {() => void} heard It is called for any bytes, so that a long message on a slow line is no stall.
 * @returns {AsyncGenerator<Partial<Record<string, string>>>}
 */
async function* messagesOf(body, heard) {
  const reader = body.getReader(), decoder = new TextDecoder();
  /** @type {Record<string, string>} */
  let message = {}, rest = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    heard();
    const lines = decoder.decode(chunk.value, { stream: true }).split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines) {
      const [, field, value] = /^([^:]*): ?(.*?)\r?$/s.exec(line) ?? [];
      if (field !== undefined) message[field || "comment"] = value;
      else if (line.trim() === "") {
        yield message;
        message = {};
      }
    }
  }
}

/** Returns a function that marks restarts and gaps, and drops what comes late from an earlier attempt. */
function liveTracker() {
  /** @type {Map<string, {attempt: number, seq: number}>} */
  const steps = new Map();
  /** @type {(event: LiveEvent) => LiveEvent | undefined} */
  return event => {
    const { channel, turn, step, attempt = 0, seq } = event;
    if (!seq) return { ...event, restarted: false, gap: false };
    const id = JSON.stringify([channel, turn, step]), seen = steps.get(id) ?? { attempt, seq: 0 };
    if (attempt < seen.attempt) return undefined;
    const restarted = attempt > seen.attempt;
    // The map is in order of use, and holds the last thousand steps.
    steps.delete(id);
    steps.set(id, { attempt, seq });
    if (steps.size > 1000) steps.delete(steps.keys().next().value ?? "");
    return { ...event, restarted, gap: seq !== (restarted ? 1 : seen.seq + 1) };
  };
}
