import { restartButton } from "../actions/services.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { duration, number, plural, relative } from "../format.js";
import { link } from "../route.js";
import { actions, card, empty, heading, stateBadge, table, when } from "../widgets.js";

export const load = () => get("health");

export function render(health, { host }) {
  const { services } = host;
  // The host adds a line for each service in trouble, which the first table already shows.
  const checks = health.checks.filter(
    (check) => check.duration_seconds > 0 || !services.some(({ name }) => name === check.name),
  );
  return [
    heading(["Services", stateBadge(health.status, "What /readyz goes by")], "In the order that they start."),
    card(null, services.length ? serviceTable(services) : empty("No services")),
    checks.length > 0 &&
      card(
        "Health checks",
        table(checks, (check) => check.name, [
          ["Check", "lead", (check) => h("span.name", check.name)],
          ["Status", "narrow", (check) => stateBadge(check.status)],
          ["Message", "text", (check) => check.message],
          ["Took", "number", (check) => duration(check.duration_seconds)],
        ]),
      ),
  ];
}

export const serviceTable = (services) =>
  table(services, (service) => service.name, [
    [
      "Service",
      "text",
      (service) => [
        h("a.name", { href: link("service", { service: service.name }) }, service.name),
        service.supervisor && h("div.muted.small", `in ${service.supervisor}`),
      ],
    ],
    [
      "State",
      "narrow",
      (service) => [
        stateBadge(service.state),
        service.next_restart_at && h("div.muted.small", relative(service.next_restart_at, "late")),
      ],
    ],
    ["Started", "narrow", (service) => when(service.started_at)],
    [
      "Last failed",
      "narrow",
      (service) => [
        when(service.last_failed_at),
        service.failures > 0 && h("div.muted.small", plural(service.failures, "failure")),
      ],
    ],
    ["Restarts", "number", (service) => number(service.restarts)],
    ["Last error", "message", (service) => service.last_error && h("p.error.lines", service.last_error)],
    ["", "buttons", (service) => actions(restartButton(service))],
  ]);
