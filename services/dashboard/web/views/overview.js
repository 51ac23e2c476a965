import { pauseButton } from "../actions.js";
import { get } from "../api.js";
import { activityChart } from "../chart.js";
import { h } from "../dom.js";
import { number, plural } from "../format.js";
import { groupNotice, isTroubled } from "../frame.js";
import { link } from "../route.js";
import { runRow } from "../runs.js";
import { card, empty, heading, notice, tile } from "../widgets.js";
import { serviceTable } from "./services.js";

const HOUR = { label: "Hour", minutes: 60, bars: 60 };
const DAY = { label: "Day", range: "day", minutes: 1440, bars: 72 };

export async function load(params) {
  const span = params.range === DAY.range ? DAY : HOUR;
  const [totals, failed] = await Promise.all([
    get("overview", { minutes: span.minutes }),
    get("failed", { limit: 5 }),
  ]);
  return { span, totals, failed: failed.items };
}

export function render({ span, totals, failed }, { host }) {
  const { legend, figure } = activityChart(totals.activity, span);
  const spans = [HOUR, DAY].map((each) =>
    h(
      "a",
      { href: link("overview", { range: each.range }), "aria-current": each === span && "true" },
      each.label,
    ),
  );
  const troubled = host.services.filter(isTroubled);
  const running = host.services.filter((service) => service.state === "running");
  const more = (view, text) => h("a.more", { href: link(view) }, text);
  return [
    heading("Overview", null, !totals.paused && pauseButton({ all: true }, false, " all")),
    totals.paused_groups.map(groupNotice),
    totals.orphaned_runs > 0 &&
      notice("warn", `No live node has the code for ${plural(totals.orphaned_runs, "waiting run")}.`),
    h(
      "div.tiles",
      tile("Jobs", number(totals.jobs), { note: plural(totals.triggers, "trigger"), href: link("jobs") }),
      tile("Running now", number(totals.running), {
        note: `${number(totals.waiting)} waiting`,
        href: link("running"),
      }),
      tile("Failed runs", number(totals.failed_runs), {
        note: "with no retries left",
        tone: totals.failed_runs > 0 && "bad",
        href: link("failed"),
      }),
      tile("Services", `${number(running.length)} of ${number(host.services.length)}`, {
        note: "running",
        tone: troubled.length > 0 && "warn",
        href: link("services"),
      }),
    ),
    card(["Runs", legend, h("div.switch", spans)], figure),
    troubled.length > 0 &&
      card(["Services in trouble", more("services", "All services")], serviceTable(troubled.slice(0, 5))),
    card(
      ["Latest failures", failed.length > 0 && more("failed", "All failed runs")],
      failed.length ? failed.map((run) => runRow(run, { showJob: true })) : empty("No failed runs"),
    ),
  ];
}
