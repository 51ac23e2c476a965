// Keeps the state fresh, and the page in step with it.
//
// A view is a module with `load(params)`, which fetches its data, and `render(data, context)`.

import { allowActions } from "./actions.js";
import { get } from "./api.js";
import { h, update } from "./dom.js";
import { capital, sentence, setNow } from "./format.js";
import { notices, side } from "./frame.js";
import { currentRoute } from "./route.js";
import * as failed from "./views/failed.js";
import * as job from "./views/job.js";
import * as jobs from "./views/jobs.js";
import * as nodes from "./views/nodes.js";
import * as overview from "./views/overview.js";
import * as running from "./views/running.js";
import * as services from "./views/services.js";
import * as throttles from "./views/throttles.js";
import { card, empty } from "./widgets.js";

const VIEWS = new Map(Object.entries({ overview, jobs, job, running, failed, services, throttles, nodes }));
const REFRESH_MS = 2000;
// Long enough for a quick run that was just requested to have ended.
const SETTLE_MS = 300;

let isLive = true;

// Something that is fetched again and again. After an error it keeps its last `value`.
class Feed {
  #timer;
  #latest;

  constructor(load) {
    this.load = load;
  }

  async refresh() {
    clearTimeout(this.#timer);
    const request = (this.#latest = this.load());
    const outcome = await request.then(
      (value) => ({ value, error: null }),
      (error) => ({ error }),
    );
    if (request !== this.#latest) return;
    Object.assign(this, outcome);
    this.#timer = setTimeout(() => isLive && !document.hidden && this.refresh(), REFRESH_MS);
    render();
  }
}

// Three feeds, so that a store that hangs does not hold up what the host can tell without it.
const hostFeed = new Feed(async () => {
  const host = await get("host");
  setNow(host.now);
  allowActions(!host.read_only);
  return host;
});
const overviewFeed = new Feed(() => get("overview", { minutes: 0 }));
const viewFeed = new Feed(async () => {
  const [route, hash] = [currentRoute(), location.hash];
  const view = VIEWS.get(route.view);
  if (!view) return { route, hash, missing: "there is no such page" };
  try {
    return { route, hash, data: await view.load(route.params) };
  } catch (error) {
    if (error.status === 404 || error.status === 400) return { route, hash, missing: error.message };
    throw Object.assign(error, { hash });
  }
});
const feeds = [hostFeed, overviewFeed, viewFeed];
const refreshAll = () => feeds.forEach((feed) => feed.refresh());

function toggleLive() {
  isLive = !isLive;
  if (isLive) refreshAll();
  render();
}

function render() {
  const problem = feeds.find((feed) => feed.error)?.error;
  // The session has ended, and the same address now serves the sign-in form.
  if (problem?.status === 401 && hostFeed.value?.needs_token) return location.reload();
  const state = { host: hostFeed.value, overview: overviewFeed.value, problem, isLive };
  const { view, params } = currentRoute();
  document.title = `${params.job ?? capital(view)} · hostling`;
  const main = h("main", { tabindex: -1 }, notices(state), content(state));
  update(document.getElementById("app"), [side(view, state, toggleLive), main]);
}

// The last view stays until the next has loaded, so that moving about does not flicker.
function content(state) {
  const { route, hash, data, missing } = viewFeed.value ?? {};
  const isCurrent = hash === location.hash;
  if (!isCurrent && viewFeed.error?.hash === location.hash) {
    return card(null, empty("This view cannot be loaded", "It will appear as soon as it can."));
  }
  if (!route || !state.host) return null;
  const body = missing
    ? card(null, empty("Not found", sentence(missing)))
    : VIEWS.get(route.view).render(data, { ...state, route });
  return h("div.view", { key: `${route.view} ${route.params.job}`, "aria-busy": !isCurrent && "true" }, body);
}

addEventListener("hashchange", async () => {
  const before = viewFeed.value?.route;
  const after = currentRoute();
  render();
  hostFeed.refresh();
  await viewFeed.refresh();
  if (before?.view !== after.view || before.params.after !== after.params.after) scrollTo(0, 0);
  // The link that was followed may be gone, and the keyboard must not start over from the top.
  if (document.activeElement === document.body) document.querySelector("main").focus({ preventScroll: true });
});

addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea")) return;
  event.preventDefault();
  search.focus();
  search.select();
});

addEventListener("acted", () => {
  refreshAll();
  setTimeout(refreshAll, SETTLE_MS);
});

document.addEventListener("visibilitychange", () => isLive && !document.hidden && refreshAll());
refreshAll();
