// Attempts over time, as stacked bars.

import { h, svg } from "./dom.js";
import { compact, now, number, timeOfDay } from "./format.js";

const MINUTE_MS = 60_000;
const HEIGHT = 100;
// From the bottom up. Failures stand on the axis, where they are easiest to compare.
const SERIES = [
  ["failed", "bad"],
  ["succeeded", "good"],
  ["skipped", "warn"],
];

export function activityChart(activity, { minutes, bars }) {
  const width = (minutes / bars) * MINUTE_MS;
  const start = (Math.floor(now() / width) + 1 - bars) * width;
  const buckets = Array.from({ length: bars }, (_, place) => ({
    start: start + place * width,
    failed: 0,
    succeeded: 0,
    skipped: 0,
  }));
  const totals = { failed: 0, succeeded: 0, skipped: 0 };
  for (const minute of activity) {
    const bucket = buckets[Math.floor((Date.parse(minute.start) - start) / width)];
    for (const [name] of bucket ? SERIES : []) {
      bucket[name] += minute[name];
      totals[name] += minute[name];
    }
  }
  const top = roundUp(
    Math.max(...buckets.map((bucket) => bucket.failed + bucket.succeeded + bucket.skipped)),
  );
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${bars} ${HEIGHT}`, preserveAspectRatio: "none" },
    [0, HEIGHT / 2, HEIGHT].map((y) => svg("line", { x1: 0, x2: bars, y1: y, y2: y })),
    buckets.map((bucket, place) => bar(bucket, place, top)),
  );
  const times = [0, 1, 2, 3].map((quarter) => timeOfDay(start + (quarter * bars * width) / 4));
  return {
    legend: h(
      "div.legend",
      [SERIES[1], SERIES[0], SERIES[2]].map(([name, tone]) =>
        h(`span.${tone}`, `${number(totals[name])} ${name}`),
      ),
    ),
    figure: h(
      "figure.chart",
      { role: "img", "aria-label": `Attempts since ${times[0]}: ${describe(totals)}` },
      h(
        "div.scale",
        [top, top / 2, 0].map((value) => h("span", compact(value))),
      ),
      drawing,
      h(
        "div.times",
        [...times, "now"].map((time) => h("span", time)),
      ),
    ),
  };
}

function bar(bucket, place, top) {
  let y = HEIGHT;
  const parts = SERIES.filter(([name]) => bucket[name] > 0).map(([name, tone]) => {
    // One failure among a million successes still shows.
    const height = Math.max((bucket[name] / top) * HEIGHT, 1.2);
    y -= height;
    return svg(`rect.${tone}`, { x: place + 0.14, width: 0.72, y, height });
  });
  const target = svg("rect", { x: place, width: 1, y: 0, height: HEIGHT });
  return svg("g", svg("title", `${timeOfDay(bucket.start)}: ${describe(bucket)}`), target, parts);
}

const describe = (counts) => SERIES.map(([name]) => `${number(counts[name])} ${name}`).join(", ");

// A round number at or above `value`, whose half is whole too.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 3, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= value && top % 2 === 0);
}
