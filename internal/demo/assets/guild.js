// A guild's page, and the stream that keeps it current.

import "./account.js";
import "./try.js";
import { refreshActivity } from "./announcements.js";
import { request } from "./api.js";
import { $ } from "./dom.js";
import { guildPath, receive, reloadSettings } from "./settings.js";

const { guild, unlisted } = $("#main").dataset;
if (unlisted) request("POST", "/api/bookmarks", { id: guild, name: unlisted });

/** @type {EventSource | undefined} */
let source;

/** @type {(tone: import("./dom.js").Tone, text: string) => void} */
function showLive(tone, text) {
  Object.assign($("#live"), { className: `badge ${tone}`, textContent: text });
}

function connect() {
  source?.close();
  const stream = source = new EventSource(`${guildPath}/events`);
  stream.addEventListener("guild.settings.updated", event => receive(JSON.parse(event.data)));
  stream.addEventListener("reset", reloadSettings);
  stream.addEventListener("open", async () => {
    // This covers the time before the stream began.
    const { ok } = await reloadSettings();
    if (stream.readyState !== EventSource.OPEN) return;
    if (!ok) {
      // An open stream would never fire this event again.
      stream.close();
      return void stream.dispatchEvent(new Event("error"));
    }
    $("#refused").hidden = true;
    showLive("ok", "Live");
    refreshActivity();
  });
  stream.addEventListener("error", () => {
    showLive("warn", "Reconnecting");
    if (stream.readyState === EventSource.CLOSED) explainClosing();
  });
}

// An EventSource does not tell why it was refused, so ask.
async function explainClosing() {
  const { status, body } = await reloadSettings();
  if (status !== 401 && status !== 403) return void setTimeout(() => document.hidden || connect(), 5000);
  showLive("bad", "Disconnected");
  $("#refused").hidden = false;
  $("#refused strong").textContent =
    status === 401 ? "Your login has ended." : body.code === "missing_permission" ? "You no longer manage this guild." : body.detail;
}

// Over HTTP/1.1 a browser has six connections for all tabs, so a hidden one gives its own up.
document.addEventListener("visibilitychange", () => document.hidden ? source?.close() : connect());
// Coming back from a login in another window changes no visibility.
for (const type of ["focus", "pointerdown"]) addEventListener(type, () => source?.readyState === EventSource.CLOSED && connect());
if (!document.hidden) connect();
