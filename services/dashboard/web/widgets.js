// Small pieces that several views use.

import { h } from "./dom.js";
import { exact, isEmpty, json, number, plainText, relative, words } from "./format.js";
import { link } from "./route.js";

const TONES = {
  good: ["succeeded", "healthy", "running"],
  bad: ["failed", "timed-out", "unhealthy"],
  warn: ["interrupted", "degraded", "restarting", "orphaned", "blocked"],
  busy: ["starting", "stopping"],
};

const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "idle";
export const badge = (text, tone, title) => h(`span.badge.${tone}`, { title }, text);
export const stateBadge = (state, title) => badge(words(state), toneOf(state), title);
export const titled = (...parts) => h("div.titled", parts);
export const none = () => h("span.muted", "–");
export const jobLink = (job) => h("a.name", { href: link("job", { job }) }, job);
export const runLink = (run) => h("a.id", { href: link("run", { run }) }, run);
export const actions = (...buttons) => h("div.actions", buttons);

export const when = (time, past = "ago") =>
  time ? h("time", { datetime: time, title: exact(time) }, relative(time, past)) : none();
// With the date, time and zone in sight, since a phone or a keyboard cannot open a tooltip.
export const whenExactly = (time, past) => [when(time, past), time && h("div.exact.muted", exact(time))];
export const due = (time) => whenExactly(time, "late");

export const heading = (title, subtitle, ...tools) =>
  h("header.heading", h("div", h("h1.titled", title), subtitle && h("p.muted", subtitle)), actions(tools));

// `title` may be an array, of the title and what stands beside it.
export function card(title, ...content) {
  const [text, ...beside] = [title].flat();
  return h("section.card", { key: text, tabindex: -1 }, text && h("header", h("h2", text), beside), content);
}

export const empty = (title, hint) => h("div.empty", h("strong", title), hint && h("p.muted", hint));

export const notice = (tone, text, button) =>
  h(`div.notice.${tone}`, { key: button?.ariaLabel, role: tone === "bad" && "alert" }, h("p", text), button);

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
  const labels = columns.map(([label, kind]) => h(`th.${kind}`, { scope: "col" }, label));
  const cells = (item) =>
    columns.map(([label, kind, show]) =>
      h(`td.${kind}`, { "data-label": typeof label === "string" && label }, show(item)),
    );
  const rows = items.map((item) => h("tr", { key: keyOf(item) }, cells(item)));
  return h("table", { key: "table" }, h("thead", h("tr", labels)), h("tbody", rows));
}

export const facts = (...list) => h("dl.facts", list);
export const fact = (label, value) => value != null && h("div", h("dt", label), h("dd", value));

// Focusable, so that the keyboard can scroll it.
export const block = (label, text, kind = "pre") =>
  text && h("div.wide", { key: kind + label }, h("dt", label), h("dd", h(kind, { tabindex: 0 }, text)));
export const dataBlock = (label, data) => !isEmpty(data) && block(label, json(data, 2));
export const outputBlock = ({ output, output_cut }) =>
  block(output_cut ? "Output, cut to its last 16 KiB" : "Output", plainText(output), "pre.output");

// Links of which one is current. Each is a label, an address and whether it is that one.
export const tabs = (label, choices) =>
  h(
    "div.switch",
    { role: "group", "aria-label": label },
    choices.map(([text, href, isCurrent]) => h("a", { href, "aria-current": isCurrent && "true" }, text)),
  );

export function recentOutcomes(newestFirst) {
  const label = `Newest first: ${newestFirst.join(", ") || "no runs"}`;
  const marks = Array.from({ length: 10 }, (_, place) => newestFirst[9 - place]);
  const mark = (outcome) => (outcome ? h(`i.${toneOf(outcome)}`, { title: words(outcome) }) : h("i"));
  return h("div.recent", { role: "img", "aria-label": label }, marks.map(mark));
}

export const jobBadges = (job) => [
  job.running > 0 && badge(job.running > 1 ? `${number(job.running)} running` : "Running", "busy"),
  job.orphaned && stateBadge("orphaned", "No live node can run it"),
];
