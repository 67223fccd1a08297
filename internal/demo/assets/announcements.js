// Sending announcements, and following their steps and the local inbox.

import { request, writer } from "./api.js";
import { $, element, onSubmit, say, showPending, showProblem } from "./dom.js";
import { guildPath } from "./settings.js";

/** @typedef {{id: string, state: string, text: string, created_at: string, steps: Step[], remaining: string[], reason?: string}} Progress */
/** @typedef {{name: string, state: string, reason?: string}} Step */
/** @typedef {{kind: "mail" | "channel", to: string, text: string, at: string}} Received */

const path = `${guildPath}/announcements`;
const announce = writer("POST", path);
showPending($("#announce"), announce);

onSubmit($("#announce"), async form => {
  // A comma between quotes belongs to a name, as in "Lovelace, Ada" <ada@example.com>.
  const entries = /** @type {string[]} */ (form.mail_to.value.match(/(?:"[^"\n]*"|[^,;\n])+/g) ?? []);
  const body = { text: form.text.value, channel_id: form.channel_id.value.trim(), mail_to: entries.filter(to => to.trim()) };
  if (!body.channel_id && body.mail_to.length === 0) return say(form, "bad", "Name a channel, or an address to mail.");
  const answer = await announce.send(body);
  if (answer.outcome === "earlier") refreshActivity();
  if (answer.outcome !== "done") return showProblem(form, answer);
  if (form.text.value === body.text) form.text.value = "";
  say(form, "ok", answer.replayed ? "Your earlier attempt had gone through. Its steps are below." : "Accepted. Its steps are below.");
  refreshActivity();
});

/** @type {Record<string, string>} */
const tones = { done: "ok", failed: "bad", in_doubt: "warn", parked: "warn", skipped: "warn", not_sent: "bad" };
/** @param {string} state */
const badge = state => element("span", `badge ${tones[state] ?? "info"}`, state === "open" ? "sending" : state.replace("_", " "));
/** @param {string} at */
const time = at => element("span", "muted small push", new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }));

/** @param {Progress} a */
function showProgress(a) {
  const head = element("p", "row", badge(a.state), time(a.created_at));
  if (a.state === "in_doubt" || a.state === "parked") {
    head.firstChild?.after(Object.assign(element("a", "small", "An operator must decide"), { href: `/admin/turn?id=${a.id}` }));
  }
  const rest = a.remaining.map(name => ({ name, state: a.state === "failed" ? "not_sent" : "waiting" }));
  const steps = element("ol", "steps stack tight", ...[...a.steps, ...rest].map(showStep));
  return element("li", "stack tight", head, ...reason(a), element("p", "text", a.text), steps);
}

/** @param {{reason?: string}} of */
const reason = of => of.reason ? [element("p", "reason small", of.reason)] : [];

/** @param {Step} step */
const showStep = step => element("li", "row spread small", element("span", "muted", step.name), badge(step.state), ...reason(step));

/** @param {Received} m */
function showReceived(m) {
  const head = element("p", "row", element("span", "badge", m.kind), element("strong", "small", m.to), time(m.at));
  return element("li", "stack tight", head, element("p", "text", m.text));
}

const shown = new WeakMap();

/**
 * Leaves an unchanged list alone, so that it keeps the focus and the selection.
 * @template T
 * @param {HTMLElement} list
 * @param {T[]} items
 * @param {(item: T) => HTMLElement} show
 */
function fill(list, items, show) {
  if (shown.get(list) !== JSON.stringify(items)) list.replaceChildren(...items.map(show));
  shown.set(list, JSON.stringify(items));
}

let timer = 0, newest = 0;

/** Looks now, and again soon while an announcement is under way. A refusal or a hidden tab ends that. */
export async function refreshActivity() {
  const round = ++newest;
  clearTimeout(timer);
  const answer = await request("GET", path);
  const inbox = answer.outcome === "done" && $("#inbox") && await request("GET", "/dev/inbox");
  if (round !== newest || answer.status === 401 || answer.status === 403) return;
  /** @type {Progress[]} */
  const list = answer.outcome === "done" ? answer.value.announcements : [];
  if (answer.outcome === "done") fill($("#announcements"), list, showProgress);
  if (inbox?.outcome === "done") fill($("#inbox"), inbox.value.messages.slice(0, 10), showReceived);
  const busy = list.some(a => a.state === "pending" || a.state === "running");
  timer = setTimeout(() => document.hidden || refreshActivity(), busy ? 1000 : 5000);
}
