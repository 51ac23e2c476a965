import { mayAct } from "../actions/ask.js";
import { bulkButtons, rowButtons } from "../actions/runs.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { conditions, filterOf } from "../filter.js";
import { capital, firstLine, lastLine, number, plural, words } from "../format.js";
import { getPage, pager, searchBox } from "../listing.js";
import { link } from "../route.js";
import { failureTable, progressBar, runBadge, whyItWaits } from "../runs.js";
import { actions, card, empty, heading, jobLink, runLink, table, tabs, when } from "../widgets.js";

const STATES = ["scheduled", "blocked", "ready", "running", "failed", "succeeded", "cancelled"];
const WITH_CONTROLS = ["state", "search", "partition"];
const GROUPS = 5;

// The runs that are ticked, by id. A new filter or page starts with none.
const selected = new Map();
const rowBoxes = () => document.querySelectorAll(".runs tbody input");
addEventListener("hashchange", clearSelection);

// A row that has left the filter is no longer redrawn, and its tick would hold the list for ever.
function clearSelection() {
  selected.clear();
  for (const box of rowBoxes()) box.checked = false;
}

export const load = (params) => getPage("runs", { ...filterOf(params), after: params.after });

export async function count(params) {
  const filter = filterOf(params);
  const isGrouped = filter.state === "failed" && filter.error == null && !filter.timed_out;
  const [{ count }, groups] = await Promise.all([
    get("runs/count", filter),
    isGrouped ? get("failures", { ...filter, limit: GROUPS }) : { items: [] },
  ]);
  return { total: count, groups: groups.items };
}

export function render({ items, next }, { route, counts, redraw }) {
  const filter = filterOf(route.params);
  for (const run of items) if (selected.has(run.run)) selected.set(run.run, run);
  const total = counts ? plural(counts.total, "run") : "Counting…";
  const buttons = items.length > 0 && bulkButtons(filter, [...selected.values()], clearSelection);
  const ungrouped = counts && counts.total - counts.groups.reduce((sum, group) => sum + group.runs, 0);
  return [
    heading("Runs", null, searchBox("Search by job", route), searchBox("Partition", route, "partition")),
    h("div.filters", stateTabs(route), chips(route)),
    counts?.groups.length > 0 &&
      card(
        [
          "By error",
          counts.groups.length === GROUPS &&
            ungrouped > 0 &&
            h("span.muted.small", `and ${number(ungrouped)} with other errors`),
        ],
        failureTable(counts.groups, filter),
      ),
    h(
      "section.card.runs",
      { key: "runs", tabindex: -1 },
      h("header", h("h2", selected.size ? `${number(selected.size)} selected` : total), actions(buttons)),
      items.length ? runTable(items, redraw) : nothing(filter),
      pager(route, next),
    ),
  ];
}

function stateTabs({ params }) {
  const href = (state) => link("runs", { ...params, state, after: null, error: null, timed_out: null });
  const choices = [undefined, ...STATES].map((it) => [capital(it ?? "all"), href(it), it === params.state]);
  return tabs("State", choices);
}

// The conditions that links bring, each with a way to drop it.
function chips({ params }) {
  const chip = ([name, text]) => {
    const href = link("runs", { ...params, [name]: null, after: null });
    return h("a.chip", { key: name, href, "aria-label": `Drop the filter ${text}` }, h("span.clipped", text));
  };
  return conditions(filterOf(params))
    .filter(([name]) => !WITH_CONTROLS.includes(name))
    .map(chip);
}

function nothing({ state, ...others }) {
  if (Object.values(others).some((value) => value != null)) {
    return empty("No run matches", others.partition && "A partition is found by its whole key.");
  }
  if (!state)
    return empty(
      "No runs",
      "A requested run is listed until a day after it ends. A tick that succeeds is only in its job's history.",
    );
  const hint = "A run that fails with no retries left is kept here, to be retried or discarded.";
  return empty(`No ${state} runs`, state === "failed" && hint);
}

function runTable(runs, redraw) {
  const tick = (label, isOn, change, indeterminate = false) => {
    const onchange = ({ target }) => {
      change(target.checked);
      redraw();
    };
    const box = h("input", { type: "checkbox", "aria-label": label, checked: isOn && "", onchange });
    return h("label", Object.assign(box, { indeterminate }));
  };
  // The rows in sight, which need not be the latest.
  const unticked = () => [...rowBoxes()].filter((box) => !box.checked);
  const tickAll = (isOn) => (isOn ? unticked().forEach((box) => box.click()) : clearSelection());
  const [isAny, isAll] = [selected.size > 0, selected.size > 0 && unticked().length === 0];
  const tickRow = (run) =>
    tick(`Select run ${run.run}`, selected.has(run.run), (isOn) =>
      isOn ? selected.set(run.run, run) : selected.delete(run.run),
    );
  const columns = [
    [tick("Select this page", isAll, tickAll, isAny && !isAll), "tick", tickRow],
    ["Run", "state", (run) => [runLink(run.run), h("div", runBadge(run))]],
    ["Job", "lead", (run) => [jobLink(run.job), run.partition && h("div", partitionLink(run))]],
    ["Details", "details", details],
    ["When", "time", (run) => when(run.ended_at ?? run.started_at ?? run.due_at ?? run.scheduled_at)],
    ["", "buttons", (run) => actions(rowButtons(run))],
  ];
  return table(runs, (run) => run.run, mayAct() ? columns : columns.slice(1, -1));
}

const partitionLink = ({ job, partition }) =>
  h("a.muted.small", { href: link("runs", { job, partition }) }, partition);

function details(run) {
  const ending = run.error != null ? firstLine(run.error) : run.outcome === "timed-out" && words(run.outcome);
  const line = (kind, content) => content && h(`${kind}.clipped`, content);
  return [
    run.waiting_for && h("div.wait", whyItWaits(run)),
    run.progress && progressBar(run.progress),
    line("div.node.muted.small", run.node && `On ${run.node}`),
    line("div.error", ending),
    line("samp.muted", lastLine(run.output_end)),
    line("code.muted", run.data_start),
  ];
}
