// Logging in and out, and creating a guild.

import { request, writer } from "./api.js";
import { $, leave, onSubmit, showPending, showProblem } from "./dom.js";

onSubmit($("#login"), async form => {
  const answer = await request("POST", "/dev/login", Object.fromEntries(new FormData(form)));
  return answer.outcome === "done" ? leave("") : showProblem(form, answer);
});

onSubmit($("#logout"), async form => {
  const answer = await request("POST", "/api/logout");
  return answer.outcome === "done" || answer.status === 401 ? leave("/") : showProblem(form, answer);
});

const create = writer("POST", "/api/guilds");
showPending($("#create"), create);

onSubmit($("#create"), async form => {
  const guild = Object.fromEntries(new FormData(form));
  const answer = await create.send(guild);
  if (answer.outcome !== "done") return showProblem(form, answer);
  // If this fails, the guild's page tries again.
  await request("POST", "/api/bookmarks", { ...guild, id: answer.value.id });
  return leave(`/guilds/${answer.value.id}`);
});
