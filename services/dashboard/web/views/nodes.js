import { get } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { badge, card, empty, heading, table, titled, when, whenExactly } from "../widgets.js";

export const load = () => get("overview", { minutes: 0 });

export const render = ({ nodes, dead_nodes }) => [
  heading("Nodes", "The processes that share the job store."),
  card(
    null,
    nodes.length
      ? nodeTable(nodes, liveBadges, when)
      : empty("No nodes", "Only processes that run jobs from a database store are nodes."),
  ),
  dead_nodes.length > 0 &&
    card(
      ["Lost in the last 24 hours", h("span.muted.small", "Other nodes take over their runs.")],
      nodeTable(dead_nodes, () => badge("Dead", "bad"), whenExactly),
    ),
];

const liveBadges = (node) => [
  node.is_this_process && badge("This process", "good"),
  node.is_silent && badge("Not answering", "warn"),
];

const nodeTable = (nodes, badges, time) =>
  table(nodes, (node) => `${node.name} ${node.started_at}`, [
    ["Node", "text", (node) => titled(h("span.name", node.name), badges(node))],
    ["Joined", "number", (node) => when(node.started_at)],
    ["Last heartbeat", "number", (node) => time(node.seen_at)],
    ["Runs claimed", "number", (node) => number(node.runs)],
  ]);
