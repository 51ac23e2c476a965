// The buttons that change something, with their questions and answers.

import { post } from "./api.js";
import { h } from "./dom.js";
import { plural, sentence } from "./format.js";

const TOAST_MS = 5000;
const dialog = document.querySelector("dialog");
let toastTimer;
let canAct = false;

export const allowActions = (allowed) => (canAct = allowed);

export function runButton(job, label = "Run", kind = "button") {
  return button(kind, label, job, () => {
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
    ask(`Run ${job} now`, field, "Run", async () => {
      const { run, duplicate } = await post("run", runRequest(job, key, input.value));
      return duplicate ? `Run ${run} was already queued by the first try.` : `Run ${run} is queued.`;
    });
  });
}

// `scope` is the body of the API's `pause`.
export function pauseButton(scope, isPaused, suffix = "") {
  const what = describe(scope);
  const [verb, done] = isPaused ? ["Resume", "Resumed"] : ["Pause", "Paused"];
  const change = () => post(verb.toLowerCase(), scope).then(() => `${done} ${what}.`);
  return button("button", verb + suffix, what, () => {
    if (isPaused || scope.job) return attempt(change);
    ask(
      `Pause ${what}?`,
      h("p.muted", "No run starts until you resume. Runs that have begun go on."),
      verb,
      change,
    );
  });
}

// A job's own switch has no effect to show while its group, or everything, is paused.
export function jobPauseButton(job, overview) {
  const isHeld = overview?.paused || overview?.paused_groups.includes(job.group);
  return !isHeld && pauseButton({ job: job.key }, job.paused);
}

// `target` is the body of the API's `interrupt`.
export function interruptButton(target) {
  const what = target.run ? `run ${target.run}` : `every run of ${target.job}`;
  const warning = h("p.muted", "An interrupted run is asked to stop, and is not retried.");
  const change = async () => `Interrupted ${plural((await post("interrupt", target)).interrupted, "run")}.`;
  return button("button", "Interrupt", what, () => ask(`Interrupt ${what}?`, warning, "Interrupt", change));
}

export function retryButton(run) {
  return button("button", "Retry", `run ${run}`, () =>
    attempt(() => post("retry", { run }).then(() => `Run ${run} is queued again.`)),
  );
}

export function discardButton(run) {
  return button("button", "Discard", `run ${run}`, () =>
    ask(`Discard run ${run}?`, h("p.muted", "It can no longer be retried."), "Discard", () =>
      post("discard", { run }).then(() => `Discarded run ${run}.`),
    ),
  );
}

function describe({ all, group, job, trigger }) {
  if (all) return "everything";
  if (group) return `the group ${group}`;
  return trigger ? `the trigger ${trigger}` : job;
}

function button(kind, label, subject, act) {
  // The second half of a double click would land on the Resume that the first half made.
  const onclick = (event) => event.detail < 2 && act();
  const key = label.replace("Resume", "Pause");
  return canAct && h(kind, { key, "aria-label": `${label}: ${subject}`, onclick }, label);
}

// The data is sent as it was typed, since parsing it here could round its numbers.
function runRequest(job, key, typed) {
  const data = typed.trim() || "{}";
  try {
    JSON.parse(data);
  } catch (error) {
    throw new Error(`the data is not JSON: ${error.message}`);
  }
  if (!data.startsWith("{")) throw new Error("the data must be a JSON object, in braces");
  return `{"job": ${JSON.stringify(job)}, "idempotency_key": "${key}", "data": ${data}}`;
}

// `change` resolves to the words that announce it.
async function perform(change) {
  toast("p", await change());
  dispatchEvent(new Event("acted"));
}

export const attempt = (change) => perform(change).catch((error) => toast("p.bad", sentence(error.message)));

// The dialog stays open after a refusal, so that what was typed is not lost.
function ask(question, content, verb, change) {
  const problem = h("p.error", { role: "alert" });
  let isSending = false;
  const onsubmit = async (event) => {
    event.preventDefault();
    if (isSending) return;
    isSending = true;
    try {
      await perform(change);
      if (form.isConnected) dialog.close();
    } catch (error) {
      problem.textContent = sentence(error.message);
    }
    isSending = false;
  };
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = h(
    "form",
    { onsubmit },
    h("h2", { id: "question" }, question),
    content,
    problem,
    h("div.actions", cancel, h("button.primary", verb)),
  );
  dialog.replaceChildren(form);
  dialog.showModal();
}

function toast(kind, text) {
  const place = document.getElementById("toast");
  place.replaceChildren(...(text ? [h(kind, text)] : []));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => place.replaceChildren(), TOAST_MS);
}
