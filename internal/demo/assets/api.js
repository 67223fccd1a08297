// The page's client of the demo's API.

import { createClient } from "/writegate.js";

const { content, dataset } = /** @type {HTMLMetaElement} */ (document.getElementById("csrf"));

// Someone is watching the button, and can press it again.
export const { request, writer, follow } = createClient({ user: dataset.user ?? "", csrfToken: content, retryFor: 4000 });
