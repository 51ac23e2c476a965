// What surrounds every view: the navigation, and notices about the host as a whole.

import { attempt, pauseButton } from "./actions.js";
import { signOut } from "./api.js";
import { h } from "./dom.js";
import { capital, compact, sentence } from "./format.js";
import { link } from "./route.js";
import { badge, notice } from "./widgets.js";

export const isTroubled = (service) => ["failed", "restarting"].includes(service.state);

export function side(view, { host, overview, problem, isLive }, toggleLive) {
  const counts = {
    overview: [],
    jobs: [overview?.jobs],
    running: [overview?.running],
    failed: [overview?.failed_runs, "bad"],
    services: [host?.services.filter(isTroubled).length, "warn"],
    throttles: [],
    nodes: [overview?.nodes.length],
  };
  const current = view === "job" ? "jobs" : view;
  const entries = Object.entries(counts).map(([name, [count, tone = "idle"]]) =>
    h(
      "a",
      { href: link(name), "aria-current": name === current && "page" },
      capital(name),
      count > 0 && h(`span.toned.${tone}`, compact(count)),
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

export const groupNotice = (group) =>
  notice("warn", `The group ${group} is paused.`, pauseButton({ group }, true, " group"));
