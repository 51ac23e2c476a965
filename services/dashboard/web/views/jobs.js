import { jobPauseButton, pauseButton, runButton } from "../actions/jobs.js";
import { h } from "../dom.js";
import { capital, number, plural, relative } from "../format.js";
import { getPage, pager, searchBox } from "../listing.js";
import { groupNotice, pauseBadges } from "../pauses.js";
import { link } from "../route.js";
import {
  actions,
  card,
  due,
  empty,
  heading,
  jobBadges,
  jobLink,
  none,
  recentOutcomes,
  table,
  titled,
  when,
} from "../widgets.js";

export const load = ({ search, group, after }) => getPage("jobs", { search, group, after });

export function render({ items, next }, { route, overview }) {
  const { search, group } = route.params;
  const pausedGroups = overview?.paused_groups ?? [];
  const nothing =
    search || group
      ? empty("No job matches", "The search looks at a job's group and name.")
      : empty("No jobs yet", "Jobs appear here as soon as they are added to the scheduler.");
  const groups = [...new Set(items.map((job) => job.group))].filter(Boolean);
  return [
    heading(
      group ? `Jobs in ${group}` : "Jobs",
      group && h("a.more", { href: link("jobs") }, "All jobs"),
      searchBox("Search jobs and groups", route),
      group && pauseButton({ group }, pausedGroups.includes(group), " group"),
    ),
    !group && groups.length > 0 && h("div.filters", h("span.muted", "Groups"), groups.map(groupLink)),
    pausedGroups.filter((name) => !group || name === group).map(groupNotice),
    card(null, items.length ? jobTable(items) : nothing, pager(route, next)),
  ];
}

const groupLink = (group) =>
  h("a.button.group", { key: group, href: link("jobs", { group }) }, h("span.clipped", group));

const jobTable = (jobs) =>
  table(jobs, (job) => job.key, [
    [
      "Job",
      "lead",
      (job) => [
        titled(jobLink(job.key), jobBadges(job), pauseBadges(job)),
        job.description && h("div.muted.small", job.description),
      ],
    ],
    ["Schedule", "text", schedule],
    ["Next run", "date", (job) => due(job.next_run)],
    ["Waiting", "narrow", backlog],
    ["Last run", "narrow", (job) => [when(job.last_run), recentOutcomes(job.recent)]],
    ["", "buttons", (job) => actions(runButton(job), jobPauseButton(job))],
  ]);

function schedule(job) {
  if (!job.schedule) return h("span.muted", "On request");
  return [
    h("div.lines", capital(job.schedule)),
    job.triggers > 1 && h("div.muted.small", `and ${plural(job.triggers - 1, "other trigger")}`),
  ];
}

function backlog({ key, waiting, ready_since }) {
  if (waiting === 0) return none();
  return [
    h("a.name", { href: link("runs", { job: key }) }, number(waiting)),
    ready_since && h("div.muted.small", `oldest ${relative(ready_since, "")}`),
  ];
}
