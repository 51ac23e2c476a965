// Numbers, times and sentences for people.

const UNITS = [
  ["y", 31_557_600],
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];
const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact" });
const dateAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const TERMINAL_CODES =
  /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])|[\0-\x08\x0b\x0c\x0e-\x1f]/g;
const hourAndMinute = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });

// Times are told by the host's clock, which the browser's may not agree with.
let hostTime = Date.now();
export const setNow = (time) => (hostTime = Date.parse(time));
export const now = () => hostTime;

export const number = (value) => whole.format(value);
export const compact = (value) => short.format(value);
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const exact = (time) => dateAndTime.format(new Date(time));
export const timeOfDay = (time) => hourAndMinute.format(new Date(time));
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sentence = (text) => capital(text).replace(/\.?$/, ".");
export const words = (name) => capital(name.replaceAll("-", " "));
export const isEmpty = (data) => Object.keys(data ?? {}).length === 0;

export const json = (data, indent) =>
  JSON.stringify(
    data,
    (_, value) => (typeof value === "bigint" ? JSON.rawJSON(String(value)) : value),
    indent,
  );

export function relative(time, past) {
  const ahead = (Date.parse(time) - hostTime) / 1000;
  const distance = Math.abs(ahead);
  // The larger unit waits until rounding to it no longer misleads.
  const [unit, size] = UNITS.find(([, size]) => distance >= (size === 1 ? 1 : size * 1.5)) ?? [];
  if (!unit) return "now";
  const amount = `${Math.round(distance / size)} ${unit}`;
  return ahead > 0 ? `in ${amount}` : `${amount} ${past}`;
}

export function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? UNITS.at(-1);
  return `${Number((seconds / size).toFixed(1))} ${unit}`;
}

// As a terminal would leave it: no escape codes, and a line that was written over in its last form.
export const plainText = (output) =>
  output
    .replace(TERMINAL_CODES, "")
    .split("\n")
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n")
    .trimEnd();
export const lastLine = (output) => plainText(output).split("\n").at(-1);
export const firstLine = (text) => text.split("\n")[0];
