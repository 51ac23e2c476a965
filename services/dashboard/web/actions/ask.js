// What every action has: a button, perhaps a question, and word of how it went.

import { h } from "../dom.js";
import { sentence } from "../format.js";
import { ancestors, focusNearest, forgetPointer } from "../steady.js";

const TOAST_MS = 5000;
const dialog = document.querySelector("dialog");
let toastTimer;
let canAct = false;
let openedFrom = [];

export const allowActions = (allowed) => (canAct = allowed);
export const mayAct = () => canAct;

// The second half of a double click would undo the first, or answer a question that nobody has read.
const isSecondClick = (event) => event.detail > 1;

// One that `isOff` keeps its place and can be focused, so that nothing moves when it is needed.
export function button(label, subject, act, { kind = "button", key = label, isOff = false } = {}) {
  const attributes = { key, "aria-label": `${label}: ${subject}`, "aria-disabled": isOff && "true" };
  const onclick = (event) => {
    if (!isOff && !isSecondClick(event)) act(event);
  };
  return canAct && h(kind, { ...attributes, onclick }, label);
}

// `change` resolves to the words that announce it, to a `caveat`, or to null if it did nothing yet.
export const attempt = (change) => perform(change).catch(report);
export const caveat = (text) => ({ tone: "warn", text });

async function perform(change) {
  toast({ tone: "busy", text: "Working…" });
  const news = await change();
  toast(typeof news === "string" ? { tone: "good", text: news } : news);
  if (news) dispatchEvent(new Event("acted"));
}

const report = (error) => toast({ tone: "bad", text: sentence(error.message) });

// The dialog stays open after a refusal, so that what was typed is not lost.
export function ask(question, content, verb, change) {
  const problem = h("p.error", { role: "alert" });
  const onclick = (event) => {
    if (isSecondClick(event)) event.preventDefault();
  };
  const submit = h("button.primary", { onclick }, verb);
  const onsubmit = async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    Object.assign(submit, { ariaDisabled: "true", textContent: "Working…" });
    try {
      await perform(change);
      if (form.isConnected) dialog.close();
    } catch (error) {
      if (!form.isConnected || !dialog.open) return report(error);
      problem.textContent = sentence(error.message);
      toast(null);
    }
    Object.assign(submit, { ariaDisabled: null, textContent: verb });
  };
  const close = h("button", { type: "button", onclick: () => dialog.close() }, "Close");
  const form = h(
    "form",
    { onsubmit },
    h("h2", { id: "question" }, question),
    content,
    problem,
    h("div.actions", close, submit),
  );
  if (!dialog.open) openedFrom = ancestors(document.activeElement);
  forgetPointer();
  dialog.replaceChildren(form);
  dialog.showModal();
}

function toast(news) {
  const place = document.getElementById("toast");
  place.replaceChildren(...(news ? [h(`p.${news.tone}`, news.text)] : []));
  clearTimeout(toastTimer);
  if (news?.tone !== "busy") toastTimer = setTimeout(() => place.replaceChildren(), TOAST_MS);
}

dialog.addEventListener("close", () => openedFrom[0].isConnected || focusNearest(openedFrom));
addEventListener("hashchange", () => dialog.close());
