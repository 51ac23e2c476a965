// Running, pausing and interrupting jobs.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { ask, attempt, button, caveat } from "./ask.js";

export function runButton(job, label = "Run", kind = "button") {
  const act = () => {
    const input = h("textarea", {
      id: "data",
      rows: 6,
      spellcheck: "false",
      placeholder: '{ "CustomerId": 7 }',
    });
    const field = [
      h("label", { for: "data" }, "Data"),
      input,
      h("p.muted.small", "Optional. A JSON object, laid over the job's data key by key."),
    ];
    // If an answer is lost and the operator tries again, the job still runs once.
    const key = `dashboard-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
    ask(`Run ${job.key} now`, field, "Run", async () => {
      const { run, duplicate } = await post("run", runRequest(job.key, key, input.value));
      if (duplicate) return `Run ${run} was already queued by the first try.`;
      return job.paused
        ? caveat(`Run ${run} is queued, and waits for the pause to end.`)
        : `Run ${run} is queued.`;
    });
  };
  return button(label, job.key, act, { kind });
}

// `scope` is the body of the API's `pause`, and `isPaused` the state of that switch alone.
export function pauseButton(scope, isPaused, suffix = "") {
  const what = describe(scope);
  const pause = () => post("pause", scope).then(() => `Paused ${what}.`);
  const resume = async () => {
    await post("resume", scope);
    const still = await stillHolding(scope).catch(() => null);
    return still ? caveat(`Still held: ${still}.`) : `Resumed ${what}.`;
  };
  const act = () => {
    if (isPaused || scope.job) return attempt(isPaused ? resume : pause);
    const warning = h("p.muted", "No run starts until you resume. Runs that have begun go on.");
    ask(`Pause ${what}?`, warning, "Pause", pause);
  };
  return button((isPaused ? "Resume" : "Pause") + suffix, what, act, { key: `Pause${suffix}` });
}

export const jobPauseButton = (job) => pauseButton({ job: job.key }, job.paused_by.includes("job"));

export function interruptButton(job) {
  const what = `every run of ${job.key}`;
  const warning = h("p.muted", "An interrupted run is asked to stop, and is not retried.");
  const change = async () => {
    const { interrupted } = await post("interrupt", { job: job.key });
    return interrupted
      ? `Asked ${plural(interrupted, "run")} to stop.`
      : caveat("No run was running any more.");
  };
  const act = () => ask(`Interrupt ${what}?`, warning, "Interrupt", change);
  return button("Interrupt", what, act, { isOff: job.running === 0 });
}

// What other switches keep a resumed scope from going on, in words.
async function stillHolding({ group, job: key, trigger }) {
  if (group) return (await get("overview", { minutes: 0 })).paused && "everything is paused";
  if (!key) return null;
  const job = await get("job", { job: key });
  const reasons = {
    all: "everything is paused",
    group: `the group ${job.group} is paused`,
    job: `${key} is paused`,
    trigger: job.triggers > 1 ? "all its triggers are paused" : "its trigger is paused",
  };
  const holding = job.paused_by.filter((name) => !trigger || name !== "trigger");
  return holding.map((name) => reasons[name]).join(", and ");
}

function describe({ all, group, job, trigger }) {
  if (all) return "everything";
  if (group) return `the group ${group}`;
  return trigger ? `the trigger ${trigger}` : job;
}

// The data is sent as it was typed, since parsing it here could round its numbers.
function runRequest(job, key, typed) {
  const data = typed.trim() || "{}";
  try {
    JSON.parse(data);
  } catch (error) {
    const place = error.message.match(/line \d+ column \d+/);
    throw new Error(
      `the data is not JSON; check its quotes, commas and braces${place ? ` near ${place}` : ""}`,
    );
  }
  if (!data.startsWith("{")) throw new Error("the data must be a JSON object, in braces");
  return `{"job": ${JSON.stringify(job)}, "idempotency_key": "${key}", "data": ${data}}`;
}
