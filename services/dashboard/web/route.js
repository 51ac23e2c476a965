// The view and its parameters live in the address, after the `#`, so any view can be linked to.

export function currentRoute() {
  const [view, query] = location.hash.slice(1).split(/\?(.*)/s);
  return { view: view || "overview", params: Object.fromEntries(new URLSearchParams(query)) };
}

export function link(view, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return query ? `#${view}?${query}` : `#${view}`;
}
