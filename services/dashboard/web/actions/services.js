// Restarting a service.

import { post } from "../api.js";
import { h } from "../dom.js";
import { ask, button } from "./ask.js";

export function restartButton({ name }) {
  const warning = h(
    "p.muted",
    "It is stopped and started at once, and so are the services that depend on it.",
  );
  const change = () => post("restart", { service: name }).then(() => `Restarted ${name}.`);
  // The dashboard could not say how its own restart went.
  const isOff = name === "dashboard";
  return button("Restart", name, () => ask(`Restart ${name}?`, warning, "Restart", change), { isOff });
}
