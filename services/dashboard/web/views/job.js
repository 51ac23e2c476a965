import { interruptButton, jobPauseButton, pauseButton, runButton } from "../actions.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { capital, duration, isEmpty, json, number, plural, words } from "../format.js";
import { groupNotice } from "../frame.js";
import { pager, searchBox } from "../listing.js";
import { link } from "../route.js";
import { dataBlock, runRow } from "../runs.js";
import {
  actions,
  card,
  due,
  empty,
  fact,
  facts,
  heading,
  jobBadges,
  notice,
  stateBadge,
  table,
  tile,
  titled,
  when,
} from "../widgets.js";

const SHORT_LIST = 15;

export async function load({ job, search, after, history }) {
  const [details, triggers, attempts] = await Promise.all([
    get("job", { job }),
    get("triggers", { job, search, after, limit: SHORT_LIST }),
    get("history", { job, limit: history ? null : SHORT_LIST }),
  ]);
  return { job: details, triggers, attempts };
}

export function render({ job, triggers, attempts }, { route, overview }) {
  const { succeeded, failed, skipped } = job.counts;
  return [
    heading(
      [h("bdi", job.key), jobBadges(job)],
      job.description,
      job.running > 0 && [
        h("a.button", { href: link("running", { search: job.key }) }, "See runs"),
        interruptButton({ job: job.key }),
      ],
      jobPauseButton(job, overview),
      runButton(job.key, "Run now", "button.primary"),
    ),
    overview?.paused_groups.includes(job.group) && groupNotice(job.group),
    job.orphaned &&
      notice("warn", "No live node can run this job. It keeps its history, and waits for one that can."),
    h(
      "div.tiles",
      tile("Next run", due(job.next_run), {
        note: job.paused ? "paused" : skipped > 0 && `${plural(skipped, "tick")} skipped so far`,
      }),
      tile("Last run", when(job.last_run), { note: job.recent[0]?.replace("-", " ") }),
      tile("Succeeded", number(succeeded), { note: "attempts" }),
      tile("Failed", number(failed), { note: "attempts", tone: failed > 0 && "bad" }),
    ),
    card(
      ["Triggers", job.triggers > SHORT_LIST && actions(searchBox("Search triggers", route))],
      triggers.items.length
        ? triggerTable(job, triggers.items)
        : empty(job.triggers ? "No trigger matches" : "No triggers", !job.triggers && "It runs on request."),
      pager(route, triggers.next),
    ),
    history(attempts, route),
    settings(job),
  ];
}

const triggerTable = (job, triggers) =>
  table(triggers, (trigger) => trigger.name, [
    [
      "Name",
      "lead",
      (trigger) => [
        titled(
          h("span.name", trigger.name),
          trigger.paused && stateBadge("paused"),
          trigger.orphaned && stateBadge("orphaned", "No live node declares it"),
        ),
        !isEmpty(trigger.data) && h("code.muted.small", { title: json(trigger.data) }, json(trigger.data)),
      ],
    ],
    [
      "Schedule",
      "text",
      (trigger) => [
        capital(trigger.schedule),
        trigger.cron && h("code.muted.small", trigger.cron),
        trigger.remaining != null && h("div.muted.small", `${plural(trigger.remaining, "run")} left`),
      ],
    ],
    ["Next run", "narrow", (trigger) => due(trigger.next_run)],
    ["Last run", "narrow", (trigger) => when(trigger.last_run)],
    [
      "",
      "buttons",
      (trigger) =>
        !job.paused && actions(pauseButton({ job: job.key, trigger: trigger.name }, trigger.paused)),
    ],
  ]);

function history({ items, total }, { params }) {
  const showAll = h("a.button", { href: link("job", { ...params, history: "all" }) }, `Show all ${total}`);
  return card(
    "History",
    items.length ? items.map((run) => runRow(run)) : empty("It has not run yet"),
    total > items.length && h("footer", showAll),
  );
}

function settings(job) {
  const cap = job.misfire["run-all"]?.cap;
  return card(
    "Settings",
    facts(
      job.group != null &&
        fact("Group", h("a.more", { href: link("jobs", { group: job.group }) }, job.group)),
      fact("Kept in", job.durable ? "The database" : "Memory"),
      fact("Handler", job.handler),
      fact("On overlap", words(job.overlap)),
      fact("Missed ticks", cap ? `Run the last ${number(cap)}` : words(job.misfire)),
      fact("Timeout", job.timeout_seconds ? duration(job.timeout_seconds) : "None"),
      fact("Runs at once", job.max_concurrency),
      fact("Throttle", job.throttle),
      dataBlock(job.data),
    ),
  );
}
