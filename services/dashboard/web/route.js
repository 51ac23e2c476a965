// The view and its parameters live in the address, after the `#`, so any view can be linked to.

// Links to these may have been kept from when each was a view.
const STATE_VIEWS = ["running", "failed"];

export function currentRoute() {
  const [view, query] = location.hash.slice(1).split(/\?(.*)/s);
  const params = Object.fromEntries(new URLSearchParams(query));
  if (STATE_VIEWS.includes(view)) return { view: "runs", params: { search: params.search, state: view } };
  return { view: view || "overview", params };
}

export function link(view, params = {}) {
  const given = Object.entries(params).filter(([, value]) => value != null);
  const query = String(new URLSearchParams(given.sort()));
  return query ? `#${view}?${query}` : `#${view}`;
}
