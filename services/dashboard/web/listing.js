// Search and paging.

import { get } from "./api.js";
import { h } from "./dom.js";
import { currentRoute, link } from "./route.js";

const TYPING_MS = 150;
let typing;
let typedHash;

// A box whose text is the parameter `name` of the address.
export function searchBox(label, { params }, name = "search") {
  const oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      const { view, params } = currentRoute();
      const typed = Object.fromEntries(boxes().map((box) => [box.name, box.value || null]));
      location.replace(link(view, { ...params, ...typed, after: null }));
      typedHash = location.hash;
    }, TYPING_MS);
  };
  const text = { name, key: name, value: params[name], placeholder: label, "aria-label": label };
  const shortcut = { "aria-keyshortcuts": name === "search" && "/" };
  return h("input", {
    type: "search",
    spellcheck: "false",
    autocomplete: "off",
    ...shortcut,
    ...text,
    oninput,
  });
}

const boxes = () => [...document.querySelectorAll("input[type=search]")];

// An update leaves a focused box alone, so Back has to be followed here.
addEventListener("hashchange", () => {
  if (location.hash === typedHash) return;
  typedHash = null;
  clearTimeout(typing);
  for (const box of boxes()) box.value = currentRoute().params[box.name] ?? "";
});

addEventListener("keydown", (event) => {
  const [search] = boxes();
  if (event.key !== "/" || !search || event.target.matches("input:not([type=checkbox]), textarea, dialog *"))
    return;
  event.preventDefault();
  search.focus();
  search.select();
});

// The API pages forwards only, so this remembers which page led to which.
const previousPage = new Map();

// A later page that has been emptied gives way to the one before it.
export async function getPage(name, query) {
  const [hash, { view, params }] = [location.hash, currentRoute()];
  const page = await get(name, query);
  if (page.items.length === 0 && query.after && hash === location.hash) {
    location.replace(previousPage.get(link(view, params)) ?? link(view, { ...params, after: null }));
  }
  return page;
}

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
