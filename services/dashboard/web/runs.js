// What several views show of runs: their state, why they wait, and their failures by error.

import { filterButton } from "./actions/runs.js";
import { h } from "./dom.js";
import { firstLine, number, relative } from "./format.js";
import { link } from "./route.js";
import { actions, badge, jobLink, runLink, stateBadge, table, when } from "./widgets.js";

const WAITS = {
  "other-runs": "other runs to end",
  pause: "a pause to end",
  "no-node": "a node that has its code",
  "job-limit": "its job's limit",
  "partition-limit": "its partition's limit",
  throttle: "its throttle",
  "free-slot": "a free slot",
};

export function runBadge(run) {
  if (run.stopping) return badge("Stopping", "warn");
  return run.state === "running" ? badge("Running", "busy") : stateBadge(run.state);
}

export function whyItWaits({ waiting_for, held_by, due_at }) {
  if (waiting_for === "time") return `Waits for its time${due_at ? `, ${relative(due_at, "ago")}` : ""}`;
  if (held_by && waiting_for)
    return ["Waits for the failed run ", runLink(held_by), " to be retried or discarded"];
  return waiting_for && `Waits for ${WAITS[waiting_for] ?? waiting_for}`;
}

export function progressBar({ done, total }) {
  const text = total ? `${number(done)} of ${number(total)}` : `${number(done)} done`;
  return h(
    "span.progress",
    total > 0 && h("progress", { value: done, max: total, "aria-label": "Progress" }),
    text,
  );
}

// `filter` is that by which the groups were found, and narrows their links and buttons too.
export function failureTable(groups, filter = {}) {
  const filterOf = ({ job, error }) => ({
    ...filter,
    state: "failed",
    job,
    ...(error == null ? { timed_out: true } : { error }),
  });
  const title = ({ error }) => (error == null ? "Timed out" : firstLine(error) || "No message");
  const buttons = (group) =>
    [
      ["retry", "Retry"],
      ["discard", "Discard"],
    ].map(([action, label]) => filterButton(action, filterOf(group), label, `${group.job}, ${title(group)}`));
  return table(groups, (group) => `${group.job}\n${group.error}`, [
    ["Error", "text", (group) => h("a.error.lines", { href: link("runs", filterOf(group)) }, title(group))],
    ["Job", "lead", (group) => jobLink(group.job)],
    ["Runs", "number", (group) => number(group.runs)],
    ["Latest", "narrow", (group) => when(group.last_failed_at)],
    ["", "buttons", (group) => actions(buttons(group))],
  ]);
}
