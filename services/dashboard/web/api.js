// Calls the JSON API.

const ROOT = new URL("..", import.meta.url);
const TIMEOUT_MS = 15_000;
let hasSession = false;

// Without one, a refusal is an application's own, and reloading would not bring a sign-in form.
export const setHasSession = (value) => (hasSession = value);

class ApiError extends Error {
  // `status` is 0 if the dashboard gave no answer.
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function get(name, params = {}) {
  const given = Object.entries(params).filter(([, value]) => value != null);
  return request(`api/${name}?${new URLSearchParams(given)}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
}

// `body` is an object, or JSON text. An action may take long, and giving up would not undo it.
export function post(name, body) {
  const headers = { "Content-Type": "application/json" };
  const text = typeof body === "string" ? body : JSON.stringify(body);
  return request(`api/${name}`, { method: "POST", headers, body: text });
}

export const signOut = () => request("session", { method: "DELETE" }).then(leave);

// The same address now serves the sign-in form. Nothing waits for this, so nothing is drawn again.
function leave() {
  document.body.hidden = true;
  location.reload();
  return new Promise(() => {});
}

// A JavaScript number would round a 64-bit id in a job's data, so those become BigInts.
function parseJson(text) {
  try {
    return JSON.parse(text, (_, value, context) => {
      const isRounded = typeof value === "number" && !Number.isSafeInteger(value);
      return isRounded && /^-?\d+$/.test(context?.source) ? BigInt(context.source) : value;
    });
  } catch {
    return null;
  }
}

async function request(path, options) {
  let response, text;
  try {
    response = await fetch(new URL(path, ROOT), options);
    text = await response.text();
  } catch {
    throw new ApiError(0, "the host does not answer");
  }
  if (response.status === 204) return null;
  if (hasSession && response.headers.get("WWW-Authenticate") === "Bearer") return leave();
  const body = parseJson(text);
  if (response.ok && body) return body;
  if (typeof body?.error === "string") throw new ApiError(response.status, body.error);
  // A proxy, or an application's own authentication, may answer in the dashboard's place.
  throw new ApiError(0, `the answer was not the dashboard's (HTTP ${response.status})`);
}
