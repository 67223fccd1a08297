// A guild's page, and the stream that keeps it current.

import "./account.js";
import "./try.js";
import { refreshActivity } from "./announcements.js";
import { follow, request } from "./api.js";
import { $, explain } from "./dom.js";
import { guildPath, receive, reloadSettings } from "./settings.js";

const { guild, unlisted } = $("#main").dataset;
if (unlisted) request("POST", "/api/bookmarks", { id: guild, name: unlisted });

/** @type {Record<import("/writegate.js").StreamState, [import("./dom.js").Tone, string]>} */
const badges = {
  connecting: ["", "Connecting"], live: ["ok", "Live"], stalled: ["warn", "Stalled, reconnecting"],
  reconnecting: ["warn", "Reconnecting"], refused: ["bad", "Disconnected"],
};

/** @type {import("/writegate.js").Stream | undefined} */
let stream;
let refused = false;

function connect() {
  stream?.close();
  stream = follow(`${guildPath}/events`, {
    onEvent: ({ name, data }) => name === "guild.settings.updated" && receive(data),
    async onReset() {
      if ((await reloadSettings()).outcome !== "done") throw new Error("the settings were not loaded");
    },
    onState(state, problem) {
      const [tone, text] = badges[state];
      Object.assign($("#live"), { className: `badge ${tone}`, textContent: text });
      refused = state === "refused";
      if (refused && problem) $("#refused strong").textContent = problem.code === "missing_permission" ? "You no longer manage this guild." : explain(problem);
      if (refused || state === "live") $("#refused").hidden = !refused;
      if (state === "live") refreshActivity();
    },
  });
}

// Over HTTP/1.1 a browser has six connections for all tabs, so a hidden one gives its own up.
document.addEventListener("visibilitychange", () => document.hidden ? stream?.close() : connect());
// Coming back from a login in another window changes no visibility.
for (const type of ["focus", "pointerdown"]) addEventListener(type, () => refused && connect());
if (!document.hidden) connect();
