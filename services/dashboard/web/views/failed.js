import { discardButton, retryButton } from "../actions.js";
import { get } from "../api.js";
import { pager, searchBox } from "../listing.js";
import { runRow } from "../runs.js";
import { card, empty, heading } from "../widgets.js";

export const load = ({ search, after }) => get("failed", { search, after, limit: 25 });

export function render({ items, next }, { route }) {
  const rows = items.map((run) =>
    runRow(run, { showJob: true, buttons: [retryButton(run.run), discardButton(run.run)] }),
  );
  const nothing =
    route.params.search || route.params.after
      ? empty("No failed run matches")
      : empty(
          "No failed runs",
          "A run that fails with no retries left is kept here, to be retried or discarded.",
        );
  return [
    heading("Failed runs", null, searchBox("Search by job", route)),
    card(null, rows.length ? rows : nothing, pager(route, next)),
  ];
}
