/**
 * Returns a random idempotency key.
 * @returns {string}
 */
export function newKey(): string;
/**
 * Returns a client for one user. Make a new one after a login.
 * @param {ClientOptions} options
 * @returns {Client}
 */
export function createClient({ user, csrfToken, baseURL, headers, timeout, retryFor }: ClientOptions): Client;
/**
 * An error, as the gate sends it. The module's own have the same shape.
 */
export type Problem = {
    code: string;
    /**
     * A message for the user.
     */
    detail: string;
    retryable: boolean;
    request_id?: string | undefined;
    details?: Record<string, unknown> | undefined;
    fields?: {
        field: string;
        code?: string;
        message: string;
    }[] | undefined;
};
export type Done<T> = {
    outcome: "done";
    status: number;
    value: T;
    /**
     * An earlier attempt did the write, and this is its result.
     */
    replayed: boolean;
};
export type NotDone = {
    /**
     * "failed": it has not happened.
     * "unknown": it may have. "earlier": another version of it reached the server first, and this one was not written.
     */
    outcome: "failed" | "unknown" | "earlier";
    /**
     * It is 0 if no answer came.
     */
    status: number;
    problem: Problem;
    /**
     * The milliseconds that the server asked to wait, or 0.
     */
    retryAfter: number;
};
export type Answer<T> = Done<T> | NotDone;
export type ClientOptions = {
    /**
     * The id of the actor whom the page was made for, or "" for a visitor.
     */
    user: string;
    /**
     * Without it, the first write takes one more request.
     */
    csrfToken?: string | undefined;
    /**
     * It goes before each path. Default: the page's origin.
     */
    baseURL?: string | undefined;
    /**
     * More headers for each request, such as Authorization.
     */
    headers?: (() => HeadersInit | Promise<HeadersInit>) | undefined;
    /**
     * The milliseconds that one attempt may take. Default 20,000.
     */
    timeout?: number | undefined;
    /**
     * No retry begins later than this many milliseconds after the call. Default 15,000.
     */
    retryFor?: number | undefined;
};
export type SendOptions = {
    /**
     * It stops the waiting. It cannot take a write back.
     */
    signal?: AbortSignal | undefined;
    /**
     * It is called before each pause.
     */
    onRetry?: ((answer: NotDone, wait: number) => void) | undefined;
};
export type WriterOptions = {
    /**
     * It tells apart forms with the same method and path, such as one for each row.
     */
    name?: string | undefined;
    /**
     * The action's Idempotency.TTL, in milliseconds. Default 24 hours.
     */
    keyLife?: number | undefined;
    /**
     * For this many milliseconds after a success, the same body is the same write. Default 1,000.
     */
    doubleClick?: number | undefined;
};
/**
 * One form's writes.
 */
export type Writer<In, Out> = {
    send: (body: In, options?: SendOptions) => Promise<Answer<Out>>;
    /**
     * Whether a write has been sent, from any tab, whose outcome is not known.
     */
    pending: () => boolean;
    /**
     * Makes the next send a new write, once the user has seen what became of the last.
     */
    forget: () => void;
};
export type LiveEvent = {
    name: string;
    channel: string;
    data: any;
    turn?: string | undefined;
    step?: string | undefined;
    attempt?: number | undefined;
    seq?: number | undefined;
    /**
     * The step has started again: drop what it has shown so far.
     */
    restarted: boolean;
    /**
     * Some of this attempt's events before this one were lost.
     */
    gap: boolean;
};
export type StreamState = "connecting" | "live" | "stalled" | "reconnecting" | "refused";
export type FollowOptions = {
    /**
     * It gets each stored event once, in order.
     */
    onEvent?: ((event: {
        name: string;
        data: any;
        cursor: string;
    }) => void) | undefined;
    onLive?: ((event: LiveEvent) => void) | undefined;
    /**
     * It loads the state: when the stream begins without a cursor, and when events
     * cannot be caught up on. Events wait for its promise. If that rejects, the stream reconnects and calls it again.
     */
    onReset?: (() => unknown) | undefined;
    /**
     * "refused" is final.
     */
    onState?: ((state: StreamState, problem?: Problem) => void) | undefined;
    /**
     * Where to resume.
     */
    cursor?: string | undefined;
    /**
     * For a stream whose client names them.
     */
    channels?: string[] | undefined;
};
export type Stream = {
    /**
     * Where another stream can resume. It is empty while the state is still to be loaded.
     */
    cursor: () => string;
    close: () => void;
};
export type Client = {
    /**
     *   Sends a read, or a write whose key, if any, the caller looks after.
     */
    request: <Out = any>(method: string, path: string, body?: unknown, options?: SendOptions & {
        key?: string;
    }) => Promise<Answer<Out>>;
    writer: <In = unknown, Out = any>(method: string, path: string, options?: WriterOptions) => Writer<In, Out>;
    follow: (path: string, options: FollowOptions) => Stream;
};
export type Call = SendOptions & {
    method: string;
    url: URL;
    text?: string;
    key?: string;
    unsure?: boolean;
    until?: number;
};
export type Intent = {
    key: string;
    expires: number;
    sender: string;
};
