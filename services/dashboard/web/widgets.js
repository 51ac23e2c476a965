// Small pieces that several views use.

import { h } from "./dom.js";
import { exact, relative, words } from "./format.js";
import { link } from "./route.js";

const TONES = {
  good: ["succeeded", "healthy", "running"],
  bad: ["failed", "timed-out", "unhealthy"],
  warn: ["interrupted", "degraded", "restarting", "paused", "orphaned"],
  busy: ["starting", "stopping"],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "idle";
export const badge = (text, tone, title) => h(`span.badge.${tone}`, { title }, text);
export const stateBadge = (state, title) => badge(words(state), toneOf(state), title);
export const titled = (...parts) => h("div.titled", parts);
export const none = () => h("span.muted", "–");
export const jobLink = (job) => h("a.name", { href: link("job", { job }) }, job);
export const actions = (...buttons) => h("div.actions", buttons);

export const when = (time, past = "ago") =>
  time ? h("time", { datetime: time, title: exact(time) }, relative(time, past)) : none();
export const due = (time) => when(time, "late");

export const heading = (title, subtitle, ...tools) =>
  h("header.heading", h("div", h("h1.titled", title), subtitle && h("p.muted", subtitle)), actions(tools));

// `title` may be an array, of the title and what stands beside it.
export function card(title, ...content) {
  const [text, ...beside] = [title].flat();
  return h("section.card", { key: text }, text && h("header", h("h2", text), beside), content);
}

export const empty = (title, hint) => h("div.empty", h("strong", title), hint && h("p.muted", hint));

export const notice = (tone, text, button) =>
  h(`div.notice.${tone}`, { role: tone === "bad" && "alert" }, h("p", text), button);

export function tile(label, value, { note, tone, href } = {}) {
  const figure = h(tone ? `strong.${tone}` : "strong", value);
  return h(
    href ? "a.tile.card" : "div.tile.card",
    { href },
    h("span.muted", label),
    figure,
    h("span.muted.small", note),
  );
}

// Each column is a label, a class for its cells, and a function from an item to a cell's content.
export function table(items, keyOf, columns) {
  const labels = columns.map(([label, kind]) => h(label ? `th.${kind}` : "th", { scope: "col" }, label));
  const cells = (item) =>
    columns.map(([label, kind, show]) => h(`td.${kind}`, { "data-label": label }, show(item)));
  const rows = items.map((item) => h("tr", { key: keyOf(item) }, cells(item)));
  return h("table", h("thead", h("tr", labels)), h("tbody", rows));
}

export const facts = (...list) => h("dl.facts", list);
export const fact = (label, value) => value != null && h("div", h("dt", label), h("dd", value));

// Focusable, so that the keyboard can scroll it.
export const block = (label, text) =>
  text && h("div.wide", { key: label }, h("dt", label), h("dd", h("pre", { tabindex: 0 }, text)));

export function recentOutcomes(newestFirst) {
  const label = `Newest first: ${newestFirst.join(", ") || "no runs"}`;
  const marks = Array.from({ length: 10 }, (_, place) => newestFirst[9 - place]);
  const mark = (outcome) => (outcome ? h(`i.${toneOf(outcome)}`, { title: words(outcome) }) : h("i"));
  return h("div.recent", { role: "img", "aria-label": label }, marks.map(mark));
}

export const jobBadges = (job) => [
  job.running > 0 && badge(job.running > 1 ? `${job.running} running` : "Running", "busy"),
  job.waiting > 0 && badge(`${job.waiting} waiting`, "idle"),
  job.paused && stateBadge("paused"),
  job.orphaned && stateBadge("orphaned", "No live node can run it"),
];
