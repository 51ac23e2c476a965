// One attempt, as a row that opens to show its error and output.

import { h } from "./dom.js";
import { duration, exact, isEmpty, json, words } from "./format.js";
import { actions, block, fact, facts, jobLink, stateBadge, when } from "./widgets.js";

const TERMINAL_COLOURS = /\x1b\[[0-9;]*m/g;

export const dataBlock = (data) => !isEmpty(data) && block("Data", json(data, 2));

export function runRow(run, { showJob = false, buttons = [] } = {}) {
  const output = run.output.replace(TERMINAL_COLOURS, "").trimEnd();
  const gist = run.error?.split("\n")[0] ?? (showJob ? words(run.outcome) : output.split("\n").at(-1));
  const summary = h(
    "summary",
    showJob ? h("span.what.name.clipped", run.job) : h("span.what", stateBadge(run.outcome)),
    h(
      "span.gist.clipped.muted",
      !showJob && run.attempt > 1 && `Attempt ${run.attempt}. `,
      gist.slice(0, 300),
    ),
    h("span.muted.small", duration(run.duration_seconds)),
    when(run.started_at),
  );
  const details = facts(
    showJob && fact("Job", jobLink(run.job)),
    fact("Run", run.run),
    fact("Attempt", run.attempt),
    fact("Trigger", run.trigger ?? "On request"),
    fact("Due", exact(run.scheduled_at)),
    fact("Started", exact(run.started_at)),
    block("Error", run.error),
    block("Output", output),
    dataBlock(run.data),
  );
  // A run that an operator retries keeps its id, and counts its attempts anew.
  const key = `${run.run} ${run.attempt} ${run.started_at}`;
  return h("div.run", { key }, h("details", summary, details), buttons.some(Boolean) && actions(buttons));
}
