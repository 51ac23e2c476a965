import { pauseButton } from "../actions/jobs.js";
import { get } from "../api.js";
import { activityChart } from "../chart.js";
import { h } from "../dom.js";
import { number, plural } from "../format.js";
import { isTroubled, troubledNodes } from "../frame.js";
import { groupNotice } from "../pauses.js";
import { link } from "../route.js";
import { failureTable } from "../runs.js";
import { card, empty, heading, notice, tabs, tile } from "../widgets.js";
import { serviceTable } from "./services.js";

const HOUR = { label: "Hour", minutes: 60, bars: 60 };
const DAY = { label: "Day", range: "day", minutes: 1440, bars: 72 };
const SHORT_LIST = 5;

export async function load(params) {
  const span = params.range === DAY.range ? DAY : HOUR;
  return { span, totals: await get("overview", { minutes: span.minutes }) };
}

export const count = () => get("failures", { limit: SHORT_LIST });

export function render({ span, totals }, { host, counts }) {
  const { legend, figure } = activityChart(totals.activity, span);
  const spans = [HOUR, DAY].map((it) => [it.label, link("overview", { range: it.range }), it === span]);
  const troubled = host.services.filter(isTroubled);
  const running = host.services.filter((service) => service.state === "running");
  const lost = troubledNodes(totals).length;
  const more = (text, view, params) => h("a.more", { href: link(view, params) }, text);
  return [
    heading("Overview", null, pauseButton({ all: true }, totals.paused, " all")),
    totals.paused_groups.map(groupNotice),
    totals.orphaned_runs > 0 &&
      notice("warn", `No live node has the code for ${plural(totals.orphaned_runs, "waiting run")}.`),
    lost > 0 &&
      notice(
        "warn",
        `${plural(lost, "node")} stopped answering in the last hour.`,
        h("a.button", { href: link("nodes") }, "See nodes"),
      ),
    h(
      "div.tiles",
      tile("Jobs", number(totals.jobs), { note: plural(totals.triggers, "trigger"), href: link("jobs") }),
      tile("Running now", number(totals.running), {
        note: `${number(totals.waiting)} waiting`,
        href: link("runs", { state: "running" }),
      }),
      tile("Failed runs", number(totals.failed_runs), {
        note: "with no retries left",
        tone: totals.failed_runs > 0 && "bad",
        href: link("runs", { state: "failed" }),
      }),
      tile("Services", `${number(running.length)} of ${number(host.services.length)}`, {
        note: troubled.length ? `running; ${number(troubled.length)} in trouble` : "running",
        tone: troubled.length > 0 && "warn",
        href: link("services"),
      }),
    ),
    card(["Runs", legend, tabs("Period", spans)], figure),
    troubled.length > 0 &&
      card(
        ["Services in trouble", more("All services", "services")],
        serviceTable(troubled.slice(0, SHORT_LIST)),
      ),
    card(
      ["Failures by error", totals.failed_runs > 0 && more("All failed runs", "runs", { state: "failed" })],
      counts?.items.length ? failureTable(counts.items) : empty(counts ? "No failed runs" : "Counting…"),
    ),
  ];
}
