// Search and paging.

import { h } from "./dom.js";
import { currentRoute, link } from "./route.js";

const TYPING_MS = 150;
let typing;

export function searchBox(label, { view, params }) {
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      if (currentRoute().view === view)
        location.replace(link(view, { ...params, search: target.value, after: null }));
    }, TYPING_MS);
  };
  const text = { value: params.search, placeholder: label, "aria-label": label };
  return h("input", { type: "search", spellcheck: "false", "aria-keyshortcuts": "/", ...text, oninput });
}

// The API pages forwards only, so this remembers which page led to which.
const previousPage = new Map();

export function pager({ view, params }, next) {
  const page = (after) => link(view, { ...params, after });
  if (next) previousPage.set(page(next), page(params.after));
  if (!next && !params.after) return null;
  const previous = previousPage.get(page(params.after));
  const step = (label, href) => href && h("a.button", { key: label, href }, label);
  return h(
    "footer",
    params.after && [step("First", page(null)), step("Previous", previous)],
    step("Next", next && page(next)),
  );
}
