import { get } from "../api.js";
import { h } from "../dom.js";
import { capital, duration, number } from "../format.js";
import { badge, card, empty, heading, none, table, titled } from "../widgets.js";

export const load = () => get("throttles");

export const render = ({ items }) => [
  heading("Throttles", "As this process sees them."),
  card(
    null,
    items.length
      ? throttleTable(items)
      : empty("No throttles", "A throttle appears here once it is registered with the scheduler."),
  ),
];

const throttleTable = (throttles) =>
  table(throttles, (throttle) => throttle.name, [
    [
      "Throttle",
      "text",
      (throttle) =>
        titled(
          h("span.name", throttle.name),
          throttle.paused_seconds != null && badge(`Paused for ${duration(throttle.paused_seconds)}`, "warn"),
          throttle.stopped && badge("Stopped", "idle"),
        ),
    ],
    ["Limits", "text", (throttle) => capital(throttle.limits)],
    ...["running", "waiting", "started", "refused"].map((name) => [
      capital(name),
      "number",
      (throttle) => number(throttle[name]),
    ]),
    ["Reservoir", "number", (throttle) => (throttle.reservoir == null ? none() : number(throttle.reservoir))],
  ]);
