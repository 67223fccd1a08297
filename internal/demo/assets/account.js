// Logging in and out, and creating a guild.

import { request, writer } from "./api.js";
import { $, onSubmit, showProblem } from "./dom.js";

onSubmit($("#login"), async form => {
  const answer = await request("POST", "/dev/login", Object.fromEntries(new FormData(form)));
  answer.ok ? location.reload() : showProblem(form, answer.body);
});

onSubmit($("#logout"), async form => {
  const answer = await request("POST", "/api/logout");
  answer.ok || answer.status === 401 ? location.assign("/") : showProblem(form, answer.body);
});

const create = writer("POST", "/api/guilds");

onSubmit($("#create"), async form => {
  const guild = Object.fromEntries(new FormData(form));
  const answer = await create(guild);
  if (!answer.ok) return showProblem(form, answer.body);
  // If this fails, the guild's page tries again.
  await request("POST", "/api/bookmarks", { ...guild, id: answer.body.id });
  location.assign(`/guilds/${answer.body.id}`);
});
