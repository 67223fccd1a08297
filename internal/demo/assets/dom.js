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

/**
 * Puts each of a problem's messages at its field, and leaves the input alone.
 * @param {HTMLFormElement} form
 * @param {{detail: string, details?: {reason?: string}, fields?: {field: string, message: string}[]}} problem
 */
export function showProblem(form, problem) {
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
  say(form, "bad", [first ? "Mend what is marked, and try again." : problem.detail, ...general].filter(Boolean).join(" "));
  first?.focus();
}
