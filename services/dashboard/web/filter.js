// Which runs the Runs view, or an action on many, is about.

import { firstLine } from "./format.js";

export function filterOf({ state, job, group, search, partition, error, timed_out }) {
  return { state, job, group, search, partition, error, timed_out: timed_out === "true" || undefined };
}

// The name of each condition that the filter has, with that condition in words.
export function conditions(filter) {
  const texts = {
    state: `State: ${filter.state}`,
    job: `Job: ${filter.job}`,
    group: `Group: ${filter.group}`,
    search: `Jobs with: ${filter.search}`,
    partition: `Partition: ${filter.partition}`,
    error: `Error: ${firstLine(filter.error ?? "")}`,
    timed_out: "Timed out",
  };
  return Object.entries(texts).filter(([name]) => filter[name] != null);
}
