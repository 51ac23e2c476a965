// Updates the page without moving what the operator is pointing at, has focused or is reading.

import { update } from "./dom.js";

const TARGETS = "tbody tr, .attempt, a, button, input";
const app = document.getElementById("app");
let pointer = null;
let redraw;

export const onRelease = (callback) => (redraw = callback);

// `isNewView` lets go of everything, since the operator has asked for something else.
export function draw(content, isNewView) {
  if (isNewView) pointer = null;
  const inUse = isNewView ? [] : elementsInUse();
  const anchor = inUse.find(isOnScreen);
  const top = anchor?.getBoundingClientRect().top;
  const focusPath = ancestors(document.activeElement);
  const ends = new Set([...app.querySelectorAll(".output")].filter((pre) => !isAtEnd(pre)));

  update(app, content, inUse);

  // Output opens at its end and follows it, unless it has been scrolled back.
  for (const pre of app.querySelectorAll(".output")) if (!ends.has(pre)) scrollToEnd(pre);
  if (anchor) keepAt(anchor, top);
  if (!focusPath[0].isConnected) focusNearest(focusPath);
}

// After a dialog, the pointer rests on something that it was never aimed at.
export const forgetPointer = () => (pointer = null);

// The first of these that is still on the page and can take the focus.
export function focusNearest(path) {
  const places = path.filter((element) => element.isConnected && element.matches("button, [tabindex]"));
  (places[0] ?? app.querySelector("main")).focus({ preventScroll: true });
}

export const ancestors = (element) => (element ? [element, ...ancestors(element.parentElement)] : []);

function elementsInUse() {
  const pointed = pointer && document.elementFromPoint(...pointer)?.closest(TARGETS);
  // A click leaves the focus behind too, but only the keyboard's is shown and relied on.
  const focused = app.querySelector(`:is(${TARGETS}, summary, pre):focus-visible`);
  const chosen = app.querySelectorAll("details[open], tbody input:checked");
  return [pointed, focused, ...chosen].filter((element) => element?.closest("main"));
}

// Makes up for what has come or gone above it: by scrolling, and where that runs out, with room
// that the next update takes away again.
function keepAt(anchor, top) {
  const main = app.querySelector("main");
  const drift = () => anchor.getBoundingClientRect().top - top;
  if (Math.abs(drift()) < 1) return;
  scrollBy(0, drift());
  const left = drift();
  if (left >= 1) {
    main.style.minHeight = `${scrollY + innerHeight + left}px`;
    scrollBy(0, left);
  } else if (left <= -1) {
    main.style.marginTop = `${-left}px`;
  }
}

function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

const isAtEnd = (pre) => pre.scrollTop + pre.clientHeight >= pre.scrollHeight - 2;
const scrollToEnd = (pre) => (pre.scrollTop = pre.scrollHeight);

function releaseSoon() {
  if (app.querySelector(".gone, [data-waiting]")) setTimeout(redraw);
}

addEventListener("pointermove", (event) => {
  const wasOn = pointer && document.elementFromPoint(...pointer)?.closest(TARGETS);
  pointer = event.target.closest?.("dialog") ? null : [event.clientX, event.clientY];
  if (wasOn && !event.target.closest?.(TARGETS)) releaseSoon();
});
document.documentElement.addEventListener("pointerleave", () => {
  pointer = null;
  releaseSoon();
});
addEventListener("focusout", releaseSoon);
addEventListener(
  "toggle",
  ({ target }) => (target.open ? target.querySelectorAll(".output").forEach(scrollToEnd) : releaseSoon()),
  true,
);
