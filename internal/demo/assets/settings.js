// The settings form. Changes from elsewhere flow into the fields that the user has
// not touched. Where both have changed a field, the user decides.

import { request, writer } from "./api.js";
import { $, element, onSubmit, say, showPending, showProblem } from "./dom.js";

/** @typedef {"prefix" | "welcome"} Field */
/** @typedef {Record<Field, string> & {revision: number}} Settings */

export const guildPath = `/api/guilds/${encodeURIComponent($("#main").dataset.guild)}`;

const form = $("#settings"), conflict = $("#conflict");
const write = writer("PATCH", `${guildPath}/settings`, { keyLife: 10 * 60_000 });
showPending(form, write);
/** @type {(field: Field) => HTMLInputElement} */
const input = field => form.elements[field];
const labels = { prefix: "Prefix", welcome: "Welcome" };
const fields = /** @type {Field[]} */ (Object.keys(labels));

/** The newest settings that the server has told of. @type {Settings} */
let latest = { prefix: input("prefix").defaultValue, welcome: input("welcome").defaultValue, revision: Number($("#main").dataset.revision) };
/** What the user's edit builds on. */
const base = { ...latest };
/** The write under way, whose event may come before its answer. @type {Partial<Settings>} */
let sent = {};

/** A field gives back every line break as \n. @type {(a: string, b?: string) => boolean} */
const same = (a, b) => a.replace(/\r\n?/g, "\n") === b?.replace(/\r\n?/g, "\n");
const edited = () => fields.filter(f => !same(input(f).value, base[f]));
const clashes = () => fields.filter(f => !same(base[f], latest[f]));

/** @param {Settings} settings */
export function receive(settings) {
  if (settings.revision > latest.revision) latest = settings;
  for (const f of fields) {
    if (!edited().includes(f) && !(f in sent) && !same(input(f).value, latest[f])) input(f).value = latest[f];
    if (same(latest[f], input(f).value) || same(latest[f], sent[f])) base[f] = latest[f];
  }
  $("#revision").textContent = `Revision ${latest.revision}`;
  $("dl", conflict).replaceChildren(...clashes().flatMap(f => [element("dt", "", labels[f]), element("dd", "", latest[f] || "(empty)")]));
  conflict.hidden = clashes().length === 0;
  if (conflict.hidden) base.revision = latest.revision;
}

export async function reloadSettings() {
  const answer = await request("GET", `${guildPath}/settings`);
  if (answer.outcome === "done") receive(answer.value);
  return answer;
}

onSubmit(form, async () => {
  if (edited().length === 0) return say(form, "", "Nothing has changed.");
  sent = Object.fromEntries(edited().map(f => [f, input(f).value]));
  const answer = await write.send({ expected_revision: base.revision, ...sent });
  if (answer.outcome === "done") receive(answer.value);
  sent = {};
  if (answer.outcome === "done") return edited().length ? say(form, "warn", "What you typed meanwhile is not saved yet.") : say(form, "ok", "Saved.");
  if (answer.outcome === "earlier") await reloadSettings();
  if (answer.problem.code !== "revision_conflict") return showProblem(form, answer);
  await reloadSettings();
  say(form, "warn", conflict.hidden ? "Not saved: someone else saved first. Look it over, and save again." : "Not saved: choose a version first.");
  conflict.focus();
});

/** @param {boolean} mine */
function settle(mine) {
  for (const f of clashes()) {
    base[f] = latest[f];
    if (!mine) input(f).value = latest[f];
  }
  receive(latest);
  say(form, "", "");
  $("#save").focus();
  if (mine) form.requestSubmit();
}

$("#keep-mine").addEventListener("click", () => settle(true));
$("#take-theirs").addEventListener("click", () => settle(false));
