import { get } from "../api.js";
import { h } from "../dom.js";
import { number, relative } from "../format.js";
import { searchBox } from "../listing.js";
import { link } from "../route.js";
import { badge, card, empty, heading, runLink, table, titled } from "../widgets.js";

export const load = () => null;
export const count = ({ search }) => get("partitions", { search });

export function render(_, { route, counts }) {
  const nothing = route.params.search
    ? empty("No partition matches", "The search looks at a job's group and name.")
    : empty("No busy partitions", "A partition appears here while it has runs ready or running, or is held.");
  return [
    heading("Partitions", "Those that are held, and then the busiest.", searchBox("Search by job", route)),
    card(null, !counts ? empty("Counting…") : counts.items.length ? partitionTable(counts.items) : nothing),
  ];
}

const partitionTable = (partitions) =>
  table(partitions, ({ job, partition }) => `${job}\n${partition}`, [
    [
      "Partition",
      "text",
      ({ job, partition }) => h("a.name", { href: link("runs", { job, partition }) }, partition),
    ],
    ["Job", "text", ({ job }) => h("a", { href: link("job", { job }) }, job)],
    ["Held", "text", hold],
    ["Ready", "number", ({ ready }) => number(ready)],
    ["Running", "number", ({ running }) => number(running)],
  ]);

function hold({ held_by, held_until }) {
  if (held_by) return titled(badge("Blocked", "bad"), h("span", "by the failed run ", runLink(held_by)));
  return held_until && titled(badge("Snoozed", "warn"), `resumes ${relative(held_until, "ago")}`);
}
