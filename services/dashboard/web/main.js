// Keeps the state fresh, and the page in step with it.
//
// A view is a module with `load(params)`, which fetches its data, and `render(data, context)`. It may
// also have `count(params)` for figures that are slow to get, which then arrive as `context.counts`.

import { allowActions } from "./actions/ask.js";
import { get, setHasSession } from "./api.js";
import { h } from "./dom.js";
import { Feed } from "./feed.js";
import { capital, sentence, setNow } from "./format.js";
import { notices, side } from "./frame.js";
import { currentRoute } from "./route.js";
import { draw, onRelease } from "./steady.js";
import * as job from "./views/job.js";
import * as jobs from "./views/jobs.js";
import * as nodes from "./views/nodes.js";
import * as overview from "./views/overview.js";
import * as partitions from "./views/partitions.js";
import * as run from "./views/run.js";
import * as runs from "./views/runs.js";
import * as service from "./views/service.js";
import * as services from "./views/services.js";
import * as throttles from "./views/throttles.js";
import { card, empty } from "./widgets.js";

const VIEWS = new Map(
  Object.entries({ overview, jobs, job, runs, run, partitions, services, service, throttles, nodes }),
);
const REFRESH_MS = 2000;
// Counting may take this share of the time, so that an open tab is no burden on a large store.
const COUNTING_SHARE = 0.04;
const LONGEST_REST_MS = 30_000;
// Long enough for a quick run that was just requested to have ended.
const SETTLE_MS = 300;

let isLive = true;
let drawnHash;

const isWanted = () => isLive && !document.hidden;
const feed = (load, rest = () => REFRESH_MS) => new Feed(load, { rest, isWanted, onChange: render });

// Separate feeds, so that a store that hangs does not hold up what the host can tell without it.
const hostFeed = feed(async () => {
  const host = await get("host");
  setNow(host.now);
  setHasSession(host.needs_token);
  allowActions(!host.read_only);
  return host;
});
const overviewFeed = feed(() => get("overview", { minutes: 0 }));
const viewFeed = feed(() => loadView("load"));
const countFeed = feed(
  () => loadView("count"),
  (took) => Math.min(REFRESH_MS + took / COUNTING_SHARE, LONGEST_REST_MS),
);
const feeds = [hostFeed, overviewFeed, viewFeed, countFeed];
const refreshAll = () => feeds.forEach((feed) => feed.refresh());

async function loadView(part) {
  const [route, hash] = [currentRoute(), location.hash];
  const view = VIEWS.get(route.view);
  if (!view) return { route, hash, missing: "there is no such page" };
  try {
    return { route, hash, data: await view[part]?.(route.params) };
  } catch (error) {
    if (error.status === 404 || error.status === 400) return { route, hash, missing: error.message };
    throw Object.assign(error, { hash });
  }
}

function toggleLive() {
  isLive = !isLive;
  if (isLive) refreshAll();
  render();
}

function render() {
  const problem = feeds.find((feed) => feed.error)?.error;
  const state = { host: hostFeed.value, overview: overviewFeed.value, problem, isLive };
  const { view, params } = currentRoute();
  document.title = `${subjectOf(view, params) ?? capital(view)} · hostling`;
  const main = h("main", { tabindex: -1 }, notices(state), content(state));
  const hash = viewFeed.error?.hash ?? viewFeed.value?.hash;
  draw([side(view, state, toggleLive), main], hash !== drawnHash);
  drawnHash = hash;
}

// A view of one thing is named after the parameter that says which.
function subjectOf(view, params) {
  if (!Object.hasOwn(params, view)) return null;
  return view === "run" ? `Run ${params.run}` : params[view];
}

// The last view stays until the next has loaded, so that moving about does not flicker.
function content(state) {
  const { route, hash, data, missing } = viewFeed.value ?? {};
  const isCurrent = hash === location.hash;
  if (!isCurrent && viewFeed.error?.hash === location.hash) {
    return card(null, empty("This view cannot be loaded", "It will appear as soon as it can."));
  }
  if (!route || !state.host) return null;
  const counts = countFeed.value?.hash === hash ? countFeed.value.data : null;
  const body = missing
    ? card(null, empty("Not found", sentence(missing)))
    : VIEWS.get(route.view).render(data, { ...state, route, counts, redraw: render });
  const key = `${route.view} ${subjectOf(route.view, route.params)}`;
  return h("div.view", { key, "aria-busy": !isCurrent && "true" }, body);
}

addEventListener("hashchange", async () => {
  const before = viewFeed.value?.route;
  const after = currentRoute();
  render();
  hostFeed.refresh();
  countFeed.refresh();
  await viewFeed.refresh();
  if (before?.view !== after.view || before.params.after !== after.params.after) scrollTo(0, 0);
});

addEventListener("acted", () => {
  refreshAll();
  setTimeout(() => [overviewFeed, viewFeed].forEach((feed) => feed.refresh()), SETTLE_MS);
});

// A frozen page still asks, so that it leaves when its session ends.
const checkSession = () => !isLive && !document.hidden && get("host").catch(() => {});
setInterval(checkSession, REFRESH_MS);
document.addEventListener("visibilitychange", () => (isWanted() ? refreshAll() : checkSession()));
onRelease(render);
refreshAll();
