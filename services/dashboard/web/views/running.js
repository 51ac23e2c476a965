import { interruptButton } from "../actions.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { pager, searchBox } from "../listing.js";
import { actions, card, empty, heading, jobLink, table, when } from "../widgets.js";

export const load = ({ search, after }) => get("running", { search, after });

export function render({ items, next }, { route }) {
  const nothing = empty(route.params.search || route.params.after ? "No run matches" : "Nothing is running");
  return [
    heading("Running", null, searchBox("Search by job", route)),
    card(null, items.length ? runTable(items) : nothing, pager(route, next)),
  ];
}

const runTable = (runs) =>
  table(runs, (run) => run.run, [
    [
      "Job",
      "text",
      (run) => [
        jobLink(run.job),
        h("div.muted.small", run.trigger ? `Trigger ${run.trigger}` : "On request"),
      ],
    ],
    ["Node", "text", (run) => run.node ?? h("span.muted", "This process")],
    ["Run", "narrow", (run) => run.run],
    ["Attempt", "narrow", (run) => run.attempt],
    ["Started", "narrow", (run) => when(run.started_at)],
    ["", "buttons", (run) => actions(interruptButton({ run: run.run }))],
  ]);
