import { get } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { badge, card, empty, heading, table, titled, when } from "../widgets.js";

export const load = () => get("overview", { minutes: 0 });

export const render = ({ nodes }) => [
  heading("Nodes", "The live processes that share the job store."),
  card(
    null,
    nodes.length
      ? nodeTable(nodes)
      : empty("No nodes", "Only processes that run jobs from a database store are nodes."),
  ),
];

const nodeTable = (nodes) =>
  table(nodes, (node) => `${node.name} ${node.started_at}`, [
    [
      "Node",
      "text",
      (node) => titled(h("span.name", node.name), node.is_this_process && badge("This process", "good")),
    ],
    ["Joined", "number", (node) => when(node.started_at)],
    ["Last heartbeat", "number", (node) => when(node.seen_at)],
    ["Runs claimed", "number", (node) => number(node.runs)],
  ]);
