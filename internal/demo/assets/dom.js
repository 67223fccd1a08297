// Elements and forms. Text only ever enters the page as a text node.

/** @typedef {"" | "ok" | "warn" | "bad" | "info"} Tone */

/** @type {(selector: string, root?: ParentNode) => any} */
export const $ = (selector, root = document) => root.querySelector(selector);

/** @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement} */
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** @type {(form: HTMLFormElement, tone: Tone, text: string) => void} */
export function say(form, tone, text) {
  Object.assign($(".outcome", form), { className: `outcome ${tone}`, textContent: text });
}

/**
 * Runs a form's handler, one submission at a time. The button is not disabled,
 * because it would lose the keyboard's focus.
 * @param {HTMLFormElement | null} form
 * @param {(form: HTMLFormElement) => Promise<unknown>} handle
 */
export function onSubmit(form, handle) {
  form?.addEventListener("input", () => $(".outcome.ok", form) && say(form, "", ""));
  form?.addEventListener("submit", async event => {
    event.preventDefault();
    const button = $("button:not([type])", form);
    if (button.ariaBusy === "true") return;
    button.ariaBusy = "true";
    say(form, "", "");
    form.querySelectorAll(".error").forEach(error => error.remove());
    form.querySelectorAll("[aria-invalid]").forEach(field => field.removeAttribute("aria-invalid"));
    try {
      await handle(form);
    } finally {
      button.ariaBusy = "false";
    }
  });
}

/** Loads a page. It never resolves, so that the form takes no more clicks meanwhile. @param {string} url */
export function leave(url) {
  // The back button may bring this page back as it was left.
  addEventListener("pageshow", () => location.reload(), { once: true });
  url ? location.assign(url) : location.reload();
  return new Promise(() => {});
}

const unsure = "It is not known whether this went through. Send it again: it will not happen twice.";

/**
 * Tells of a write that the page has sent before it was loaded again.
 * @param {HTMLFormElement | null} form
 * @param {{pending: () => boolean}} writer
 */
export function showPending(form, writer) {
  if (form && writer.pending()) say(form, "warn", "It is not known whether your last attempt went through. If you send it again, it will not happen twice.");
}

const loginEnded = ["authentication_required", "session_expired", "session_revoked"];

/** @param {{code: string, detail?: string}} problem */
export const explain = ({ code, detail }) => loginEnded.includes(code) ? "Your login has ended. Log in again." : detail;

/**
 * Puts each of a problem's messages at its field, and leaves the input alone.
 * @param {HTMLFormElement} form
 * @param {Pick<import("/writegate.js").NotDone, "outcome" | "problem">} answer
 */
export function showProblem(form, { outcome, problem }) {
  if (outcome === "earlier") return say(form, "warn", "Your earlier attempt did arrive, so this version was not sent on. Check the result, and send again if you want this too.");
  const general = [problem.details?.reason];
  for (const { field, message } of problem.fields ?? []) {
    const input = $(`[name="${CSS.escape(field.split(".")[0])}"]`, form);
    if (!input) {
      general.push(message);
      continue;
    }
    input.ariaInvalid = "true";
    input.after(element("span", "error", message));
  }
  const first = $("[aria-invalid]", form);
  if (outcome === "unknown" && problem.code !== "key_expired") general.push(unsure);
  say(form, outcome === "unknown" ? "warn" : "bad", [first ? "Mend what is marked, and try again." : explain(problem), ...general].filter(Boolean).join(" "));
  first?.focus();
}
