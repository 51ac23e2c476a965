// Changing one run, a selection, or all that a filter finds.

import { post } from "../api.js";
import { h } from "../dom.js";
import { conditions } from "../filter.js";
import { now, number, plural, sentence } from "../format.js";
import { ask, attempt, button, caveat } from "./ask.js";

const WAITING = ["scheduled", "ready"];
const HOUR_MS = 3_600_000;
// Those that are `isSafe` need no question for a single run.
const ACTIONS = {
  retry: {
    label: "Retry",
    done: "queued again",
    states: ["failed"],
    note: "A retried run keeps its id and data, and has all its retries again.",
    isSafe: true,
  },
  discard: {
    label: "Discard",
    done: "discarded",
    states: ["failed"],
    note: "A discarded run can no longer be retried.",
  },
  force: {
    label: "Run now",
    labelForAll: "Run all now",
    done: "moved to the front",
    states: WAITING,
    note: "Such a run goes ahead of others and past a pause, and keeps to its limits.",
  },
  reschedule: { label: "Reschedule", done: "rescheduled", states: WAITING },
  cancel: {
    label: "Cancel",
    verb: "Yes, cancel",
    done: "cancelled",
    states: [...WAITING, "blocked", "running"],
    note: "A waiting run ends at once. A running one is asked to stop, and is not retried.",
  },
};

const allows = (action, run) => ACTIONS[action].states.includes(run.state) && !run.stopping;

// Every action, for a run's own page.
export const runButtons = (run) => Object.keys(ACTIONS).map((action) => runButton(action, run));

// The likeliest, for a row.
export function rowButtons(run) {
  const action = ["retry", "cancel"].find((action) => allows(action, run));
  return action && runButton(action, run);
}

// For the runs that are `selected`, or if there are none, for all that the `filter` finds.
export function bulkButtons(filter, selected, onDone) {
  const offered = Object.keys(ACTIONS).filter(
    (it) => !filter.state || ACTIONS[it].states.includes(filter.state),
  );
  return offered.map((action) => {
    const { label, labelForAll = `${label} all` } = ACTIONS[action];
    if (selected.length === 0) return filterButton(action, filter, labelForAll);
    const runs = selected.filter((run) => allows(action, run)).map(({ run }) => run);
    const act = () => confirm(action, { runs }, plural(runs.length, "selected run"), { onDone });
    return button(label, "the selected runs", act, { key: action, isOff: runs.length === 0 });
  });
}

// The count is confirmed first, and runs that are requested after it are left alone.
export function filterButton(action, filter, label, subject = "the runs that the filter finds") {
  const act = ({ target }) =>
    attempt(async () => {
      // The boxes show the next filter by now, and this button still has the last.
      if (target.closest("[aria-busy]")) return caveat("The list is still loading. Try again in a moment.");
      const hash = location.hash;
      const { count, up_to } = await dryRun(action, filter);
      if (count === 0) return caveat(`None of these runs is ${ACTIONS[action].states.join(" or ")}.`);
      if (hash === location.hash) confirmFound(action, { ...filter, up_to }, count);
      return null;
    });
  return button(label, subject, act, { key: action });
}

function dryRun(action, filter) {
  const at = action === "reschedule" ? new Date().toISOString() : undefined;
  return post("runs/change", { action, at, filter, dry_run: true });
}

// Older runs can come to match while the question is open, by failing for example. It is then asked
// again, but only once, or a steady stream of them would never let the action through.
function confirmFound(action, filter, counted) {
  const what = h("span", plural(counted, "run"));
  let isAskedAgain = false;
  const check = async () => {
    if (isAskedAgain) return;
    const { count } = await dryRun(action, filter);
    if (count <= counted) return;
    isAskedAgain = true;
    what.textContent = plural(count, "run");
    throw new Error(
      `nothing was changed, as the count has grown from ${number(counted)} to ${number(count)}. ` +
        "Confirm again to include those, and any older runs that follow them",
    );
  };
  const lines = conditions(filter).map(([, text]) => h("div", text));
  confirm(action, { filter }, what, { scope: h("div.scope", lines.length ? lines : "Of every job"), check });
}

function runButton(action, run) {
  const { label, done, isSafe } = ACTIONS[action];
  const [target, what] = [{ runs: [run.run] }, `run ${run.run}`];
  const news = `Run ${run.run} is ${run.state === "running" ? "asked to stop" : done}.`;
  // No row can be held still for a finger that has yet to land, so a tap is always asked about.
  const act = ({ pointerType }) =>
    isSafe && pointerType !== "touch"
      ? attempt(() => change({ action, ...target }, news))
      : confirm(action, target, `${what} of ${run.job}`, { news });
  return button(label, what, act, { isOff: !allows(action, run) });
}

// `scope` shows which runs are meant, and `check` may refuse at the last moment.
function confirm(action, target, what, { scope, check, news, onDone }) {
  const { label, verb = label, note } = ACTIONS[action];
  const time = action === "reschedule" ? timeField() : null;
  const question = action === "force" ? ["Start ", what, " now?"] : [`${label} `, what, "?"];
  ask(question, [scope, time?.field ?? h("p.muted", note)], verb, async () => {
    await check?.();
    const outcome = await change({ action, ...target, at: time?.read() }, news);
    onDone?.();
    return outcome;
  });
}

// Unless it is given `news`, it tells the count.
async function change(body, news) {
  const { changed, refused } = await post("runs/change", body);
  const count = changed ? `${plural(changed, "run")} ${ACTIONS[body.action].done}.` : "Nothing was changed.";
  if (changed && refused.length === 0) return news ?? count;
  const more = refused.length > 1 && `${number(refused.length - 1)} more were refused.`;
  return caveat([count, refused[0] && sentence(refused[0].error), more].filter(Boolean).join(" "));
}

function timeField() {
  const soon = new Date(now() + HOUR_MS);
  const value = new Date(soon - soon.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
  const input = h("input", {
    id: "time",
    type: "datetime-local",
    value,
    max: "9000-01-01T00:00",
    required: "",
  });
  const zone = new Intl.DateTimeFormat().resolvedOptions().timeZone;
  return {
    field: [h("label", { for: "time" }, `New time (${zone})`), input],
    read: () => new Date(input.value).toISOString(),
  };
}
