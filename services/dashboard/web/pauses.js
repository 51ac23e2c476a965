// Says which switches hold a job or a trigger.

import { pauseButton } from "./actions/jobs.js";
import { badge, notice } from "./widgets.js";

export function pauseBadges({ paused_by, triggers }) {
  const names = {
    all: "Everything paused",
    group: "Group paused",
    job: "Job paused",
    trigger: triggers > 1 ? "Triggers paused" : "Trigger paused",
  };
  return paused_by.map((name) => badge(names[name], "warn"));
}

export const groupNotice = (group) =>
  notice("warn", `The group ${group} is paused.`, pauseButton({ group }, true, " group"));
