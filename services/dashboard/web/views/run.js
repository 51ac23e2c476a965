import { runButtons } from "../actions/runs.js";
import { get } from "../api.js";
import { attemptFacts, attemptKey } from "../attempts.js";
import { h } from "../dom.js";
import { json } from "../format.js";
import { link } from "../route.js";
import { progressBar, runBadge, whyItWaits } from "../runs.js";
import {
  block,
  card,
  dataBlock,
  empty,
  fact,
  facts,
  heading,
  jobLink,
  notice,
  runLink,
  stateBadge,
  titled,
  whenExactly,
} from "../widgets.js";

export async function load({ run }) {
  try {
    return await get("run", { run });
  } catch (error) {
    if (error.status === 404) {
      error.message +=
        ". It may have been discarded or have expired, and a tick that succeeds is only in its job's history";
    }
    throw error;
  }
}

export function render(run) {
  const { job, partition } = run;
  const time = (label, value) => value && fact(label, whenExactly(value));
  const list = (label, items) => items.length > 0 && h("div.wide", h("dt", label), h("dd", titled(items)));
  return [
    heading([`Run ${run.run}`, runBadge(run)], jobLink(job), runButtons(run)),
    run.stopping && notice("warn", "It has been asked to stop, and has not yet."),
    run.waiting_for && notice(run.held_by ? "warn" : "idle", [whyItWaits(run), "."]),
    card(
      "Details",
      facts(
        fact("Trigger", run.trigger ?? "On request"),
        partition && fact("Partition", h("a.more", { href: link("runs", { job, partition }) }, partition)),
        fact("Priority", run.priority),
        fact("Attempt", run.attempt),
        run.started_at && fact("Node", run.node ?? "This process"),
        time("Requested for", run.scheduled_at),
        time("Due", run.due_at),
        time("Started", run.started_at),
        time("Ended", run.ended_at),
        run.progress && fact("Progress", progressBar(run.progress)),
        list("Comes after", run.after.map(runLink)),
        list(
          "Completed steps",
          run.steps.map((step) => h("code.step", step)),
        ),
        dataBlock("Data", run.data),
        dataBlock("Meta", run.meta),
        run.result != null && block("Result", json(run.result, 2)),
      ),
    ),
    card(
      "Attempts",
      run.attempts.length
        ? h("div.rows", run.attempts.toReversed().map(attempt))
        : empty("No attempt has ended"),
    ),
  ];
}

const attempt = (attempt) =>
  h(
    "article.attempt",
    { key: attemptKey(attempt) },
    attemptFacts(attempt, fact(`Attempt ${attempt.attempt}`, stateBadge(attempt.outcome))),
  );
