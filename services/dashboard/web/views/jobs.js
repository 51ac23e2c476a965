import { jobPauseButton, pauseButton, runButton } from "../actions.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { capital, plural } from "../format.js";
import { groupNotice } from "../frame.js";
import { pager, searchBox } from "../listing.js";
import {
  actions,
  card,
  due,
  empty,
  heading,
  jobBadges,
  jobLink,
  recentOutcomes,
  table,
  titled,
  when,
} from "../widgets.js";

export const load = ({ search, group, after }) => get("jobs", { search, group, after });

export function render({ items, next }, { route, overview }) {
  const { search, group, after } = route.params;
  const pausedGroups = overview?.paused_groups ?? [];
  const isShown = (name) => name === group || items.some((job) => job.group === name);
  const nothing =
    search || group || after
      ? empty("No job matches", "The search looks at a job's group and name.")
      : empty("No jobs yet", "Jobs appear here as soon as they are added to the scheduler.");
  return [
    heading(
      group ? `Jobs in ${group}` : "Jobs",
      null,
      searchBox("Search jobs", route),
      group && !pausedGroups.includes(group) && pauseButton({ group }, false, " group"),
    ),
    pausedGroups.filter(isShown).map(groupNotice),
    card(null, items.length ? jobTable(items, overview) : nothing, pager(route, next)),
  ];
}

const jobTable = (jobs, overview) =>
  table(jobs, (job) => job.key, [
    [
      "Job",
      "lead",
      (job) => [
        titled(jobLink(job.key), jobBadges(job)),
        job.description && h("div.muted.small", job.description),
      ],
    ],
    ["Schedule", "text", schedule],
    ["Next run", "narrow", (job) => due(job.next_run)],
    ["Last run", "narrow", (job) => when(job.last_run)],
    ["Recent", "narrow", (job) => recentOutcomes(job.recent)],
    ["", "buttons", (job) => actions(runButton(job.key), jobPauseButton(job, overview))],
  ]);

function schedule(job) {
  if (!job.schedule) return h("span.muted", "On request");
  return [
    capital(job.schedule),
    job.triggers > 1 && h("div.muted.small", `and ${plural(job.triggers - 1, "other trigger")}`),
  ];
}
