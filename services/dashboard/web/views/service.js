import { restartButton } from "../actions/services.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import {
  block,
  card,
  due,
  fact,
  facts,
  heading,
  outputBlock,
  stateBadge,
  whenExactly,
} from "../widgets.js";

export const load = ({ service }) => get("service", { service });

export const render = (service) => [
  heading(
    [h("bdi", service.name), stateBadge(service.state)],
    service.supervisor && `In ${service.supervisor}`,
    restartButton(service),
  ),
  card(
    "Details",
    facts(
      fact("Started", whenExactly(service.started_at)),
      fact("Last failed", whenExactly(service.last_failed_at)),
      service.next_restart_at && fact("Next restart", due(service.next_restart_at)),
      fact("Failures", number(service.failures)),
      fact("Restarts", number(service.restarts)),
      block("Last error", service.last_error),
      outputBlock(service) || h("div.wide", h("dt", "Output"), h("dd.muted", "None")),
    ),
  ),
];
