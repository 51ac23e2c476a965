import { interruptButton, jobPauseButton, pauseButton, runButton } from "../actions/jobs.js";
import { get } from "../api.js";
import { attemptRow } from "../attempts.js";
import { h } from "../dom.js";
import { capital, duration, exact, isEmpty, json, number, plural, relative, words } from "../format.js";
import { getPage, pager, searchBox } from "../listing.js";
import { groupNotice, pauseBadges } from "../pauses.js";
import { link } from "../route.js";
import {
  actions,
  badge,
  card,
  dataBlock,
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
  whenExactly,
} from "../widgets.js";

const SHORT_LIST = 15;

export async function load({ job, search, after, history }) {
  const [details, triggers, attempts, running] = await Promise.all([
    get("job", { job }),
    getPage("triggers", { job, search, after, limit: SHORT_LIST }),
    get("history", { job, limit: history ? null : SHORT_LIST }),
    get("runs", { job, state: "running", limit: SHORT_LIST }),
  ]);
  return { job: details, triggers, attempts, stopping: running.items.filter((run) => run.stopping) };
}

export function render({ job, triggers, attempts, stopping }, { route }) {
  const { succeeded, failed, skipped } = job.counts;
  return [
    heading(
      [h("bdi", job.key), jobBadges(job), stopping.length > 0 && badge("Stopping", "warn"), pauseBadges(job)],
      job.description,
      h("a.button", { href: link("runs", { job: job.key }) }, "See runs"),
      interruptButton(job),
      jobPauseButton(job),
      runButton(job, "Run now", "button.primary"),
    ),
    job.paused_by.includes("group") && groupNotice(job.group),
    job.orphaned &&
      notice("warn", "No live node can run this job. It keeps its history, and waits for one that can."),
    h(
      "div.tiles",
      tile("Next run", when(job.next_run, "late"), {
        note: job.next_run ? exact(job.next_run) : job.paused_by.length > 0 && "paused",
      }),
      tile("Last run", when(job.last_run), { note: job.last_run && exact(job.last_run) }),
      tile("Waiting", number(job.waiting), {
        note: job.ready_since && `the oldest was due ${relative(job.ready_since, "ago")}`,
        href: link("runs", { job: job.key }),
      }),
      tile("Failed attempts", number(failed), {
        note: `${number(succeeded)} succeeded${skipped > 0 ? `, ${plural(skipped, "tick")} skipped` : ""}`,
        tone: failed > 0 && "bad",
        href: link("runs", { job: job.key, state: "failed" }),
      }),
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
          pauseBadges(trigger),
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
    ["Next run", "date", (trigger) => due(trigger.next_run)],
    ["Last run", "narrow", (trigger) => when(trigger.last_run)],
    [
      "",
      "buttons",
      (trigger) =>
        actions(pauseButton({ job: job.key, trigger: trigger.name }, trigger.paused_by.includes("trigger"))),
    ],
  ]);

function history({ items, total }, { params }) {
  const showAll = h("a.button", { href: link("job", { ...params, history: "all" }) }, `Show all ${total}`);
  return card(
    "History",
    items.length ? h("div.rows", items.map(attemptRow)) : empty("It has not run yet"),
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
      fact("Each partition", job.ordered_per_partition ? "One at a time, in order" : job.per_partition),
      fact("Throttle", job.throttle),
      job.last_success && fact("Last success", whenExactly(job.last_success)),
      dataBlock("Data", job.data),
    ),
  );
}
