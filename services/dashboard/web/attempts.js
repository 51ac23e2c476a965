// One attempt: its details, and a row of history that opens to show them.

import { h } from "./dom.js";
import { duration, exact, firstLine, lastLine } from "./format.js";
import { block, fact, facts, outputBlock, runLink, stateBadge, when } from "./widgets.js";

// A run that an operator retries keeps its id, and counts its attempts anew.
export const attemptKey = (attempt) => `${attempt.run} ${attempt.attempt} ${attempt.started_at}`;

export const attemptFacts = (attempt, ...first) =>
  facts(
    first,
    fact("Started", exact(attempt.started_at)),
    fact("Took", duration(attempt.duration_seconds)),
    block("Error", attempt.error),
    outputBlock(attempt),
  );

export function attemptRow(attempt) {
  const gist = [attempt.error && firstLine(attempt.error), lastLine(attempt.output)].filter(Boolean);
  const summary = h(
    "summary",
    h("span.what", stateBadge(attempt.outcome)),
    h(
      "span.gist.clipped.muted",
      `Run ${attempt.run}${attempt.attempt > 1 ? `, attempt ${attempt.attempt}` : ""}`,
      gist.map((part) => ` · ${part.slice(0, 300)}`),
    ),
    h("span.muted.small", duration(attempt.duration_seconds)),
    when(attempt.started_at),
  );
  const details = attemptFacts(
    attempt,
    fact("Run", runLink(attempt.run)),
    fact("Attempt", attempt.attempt),
    fact("Trigger", attempt.trigger ?? "On request"),
    fact("Due", exact(attempt.scheduled_at)),
  );
  return h("details.attempt", { key: attemptKey(attempt) }, summary, details);
}
