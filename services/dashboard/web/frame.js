// What surrounds every view: the navigation, and notices about the host as a whole.

import { attempt } from "./actions/ask.js";
import { pauseButton } from "./actions/jobs.js";
import { signOut } from "./api.js";
import { h } from "./dom.js";
import { capital, compact, now, sentence } from "./format.js";
import { link } from "./route.js";
import { badge, notice } from "./widgets.js";

const RECENT_MS = 3_600_000;
const PARENTS = { job: "jobs", run: "runs", service: "services" };

const isRecent = (time) => time != null && now() - Date.parse(time) < RECENT_MS;

// One that keeps crashing is running nearly whenever it is looked at.
export const isTroubled = (service) =>
  ["failed", "restarting"].includes(service.state) || isRecent(service.last_failed_at);

export const troubledNodes = ({ nodes, dead_nodes }) => [
  ...nodes.filter((node) => node.is_silent),
  ...dead_nodes.filter((node) => isRecent(node.seen_at)),
];

export function side(view, { host, overview, problem, isLive }, toggleLive) {
  const counts = {
    overview: [],
    jobs: [overview?.jobs],
    runs: [overview?.failed_runs, "bad", "failed"],
    partitions: [],
    services: [host?.services.filter(isTroubled).length, "warn", "in trouble"],
    throttles: [],
    nodes: [overview?.nodes.length, overview && troubledNodes(overview).length ? "warn" : "idle"],
  };
  const entries = Object.entries(counts).map(([name, [count, tone = "idle", meaning]]) =>
    h(
      "a",
      { href: link(name), "aria-current": name === (PARENTS[view] ?? view) && "page" },
      capital(name),
      count > 0 && h(`span.toned.${tone}`, [compact(count), meaning].join(" ").trim()),
    ),
  );
  const [liveTone, liveText] = !isLive
    ? ["idle", "Frozen"]
    : problem
      ? ["bad", "Retrying"]
      : ["good", "Live"];
  return h(
    "aside.side",
    h("a.brand", { href: link("overview") }, "hostling"),
    h("nav", { "aria-label": "Views" }, entries),
    h(
      "footer",
      host?.read_only && badge("Read-only", "idle"),
      h(
        `button.live.${liveTone}`,
        { title: isLive ? "Stop updating the page" : "Update the page again", onclick: toggleLive },
        liveText,
      ),
      host?.needs_token && h("button", { onclick: () => attempt(signOut) }, "Sign out"),
    ),
  );
}

export const notices = ({ host, overview, problem }) => [
  problem && notice("bad", `${sentence(problem.message)} What is shown may be out of date.`),
  host && host.state !== "running" && notice("busy", `The host is ${host.state}.`),
  overview?.paused &&
    notice("warn", "Everything is paused. No run starts.", pauseButton({ all: true }, true, " all")),
];
