// The "try it" panel. Each verdict is worked out from the answers that came.

import { newKey } from "/writegate.js";
import { refreshActivity } from "./announcements.js";
import { request } from "./api.js";
import { $, element, leave, onSubmit, say, showProblem } from "./dom.js";
import { guildPath } from "./settings.js";

/** @typedef {import("/writegate.js").Answer<any>} Answer */
/** @typedef {(label: string, answer: Answer) => Answer} Show */

const settingsPath = `${guildPath}/settings`;

/** Ends a trial whose preparation was refused. @param {Answer} answer */
function needed(answer) {
  if (answer.outcome !== "done") throw answer.problem;
  return answer.value;
}

/** @type {(answer: Answer) => any} */
const bodyOf = answer => answer.outcome === "done" ? answer.value : answer.problem;

/**
 * @param {string} selector
 * @param {(show: Show) => Promise<string | false>} run It returns false if the answers were others than promised.
 */
function trial(selector, run) {
  onSubmit($(selector), async form => {
    const answers = $(".answers", form);
    answers.replaceChildren();
    try {
      const verdict = await run((label, answer) => {
        answers.append(showAnswer(label, answer));
        return answer;
      });
      say(form, verdict ? "ok" : "warn", verdict || "That did not go as planned. Open the answers to see why.");
    } catch (/** @type {any} */ problem) {
      showProblem(form, { outcome: "failed", problem: { detail: String(problem), ...problem } });
    }
  });
}

/** @type {(label: string, answer: Answer) => HTMLElement} */
function showAnswer(label, answer) {
  const { status } = answer, body = bodyOf(answer), ok = answer.outcome === "done", replayed = ok && answer.replayed;
  const gist = [status, body.code, body.state, replayed && "replayed", body.revision && `revision ${body.revision}`].filter(Boolean).join(" · ");
  const summary = element("summary", "", `${label} `, element("span", `badge ${ok && body.state !== "in_doubt" ? "ok" : "warn"}`, gist));
  return element("li", "", element("details", "", summary, element("pre", "", JSON.stringify(body, null, 2))));
}

trial("#twice", async show => {
  const { revision, prefix } = needed(await request("GET", settingsPath));
  // The trials write the prefix that the guild has, so that only its revision changes.
  const key = newKey(), body = { expected_revision: revision, prefix };
  const first = show("The request", await request("PATCH", settingsPath, body, { key }));
  const second = show("The same again", await request("PATCH", settingsPath, body, { key }));
  const after = needed(await request("GET", settingsPath));
  return first.outcome === "done" && second.outcome === "done" && second.replayed && after.revision === revision + 1 && `Two answers, one write: revision ${revision} became ${after.revision}.`;
});

trial("#race", async show => {
  const { revision, prefix } = needed(await request("GET", settingsPath));
  /** @param {string} who */
  const edit = async who => show(who, await request("PATCH", settingsPath, { expected_revision: revision, prefix }, { key: newKey() }));
  const both = await Promise.all([edit("One manager"), edit("The other")]);
  return both.some(answer => answer.outcome === "done") && both.some(answer => answer.status === 409) && "One edit won. The other was told so, and wrote nothing.";
});

trial("#trespass", async show => {
  const { id } = needed(show("The stranger’s guild", await request("POST", "/dev/foreign-guild")));
  const answer = show("Your edit of it", await request("PATCH", `/api/guilds/${id}/settings`, { expected_revision: 0, prefix: "mine" }, { key: newKey() }));
  return bodyOf(answer).code === "missing_permission" && "Refused before any write began.";
});

trial("#lose", async show => {
  $("#resolve").hidden = true;
  const { address } = needed(await request("POST", "/dev/lose-reply"));
  const text = `Did this arrive? (${newKey().slice(0, 6)})`;
  const { id } = needed(show("The announcement", await request("POST", `${guildPath}/announcements`, { text, mail_to: [address] }, { key: newKey() })));
  const { state } = needed(show("Its state", await settled(id)));
  /** @type {{messages: {text: string}[]}} */
  const { messages } = needed(await request("GET", "/dev/inbox"));
  refreshActivity();
  $("#resolve a").href = `/admin/turn?id=${id}`;
  $("#resolve").hidden = state !== "in_doubt";
  return state === "in_doubt" && messages.filter(m => m.text === text).length === 1 &&
    "The inbox has the mail once. The sender cannot know that, so it neither repeats nor forgets it: an operator decides.";
});

/** Waits up to half a minute for an announcement to stop. @param {string} id */
async function settled(id) {
  for (let tries = 60; ; tries--) {
    const answer = await request("GET", `${guildPath}/announcements/${id}`);
    if (tries === 0 || !["pending", "running"].includes(bodyOf(answer).state)) return answer;
    await new Promise(resume => setTimeout(resume, 500));
  }
}

$("#resolve button")?.addEventListener("click", async () => {
  const answer = await request("POST", "/dev/login", { user: $("#resolve button").dataset.owner });
  answer.outcome === "done" ? leave($("#resolve a").href) : showProblem($("#lose"), answer);
});
