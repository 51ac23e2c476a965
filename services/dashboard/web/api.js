// Calls the JSON API.

const ROOT = new URL("..", import.meta.url);
const TIMEOUT_MS = 15_000;

class ApiError extends Error {
  // `status` is 0 if there was no answer.
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function get(name, params = {}) {
  const given = Object.entries(params).filter(([, value]) => value != null);
  return request(`api/${name}?${new URLSearchParams(given)}`);
}

// `body` is an object, or JSON text.
export function post(name, body) {
  const headers = { "Content-Type": "application/json" };
  const text = typeof body === "string" ? body : JSON.stringify(body);
  return request(`api/${name}`, { method: "POST", headers, body: text });
}

export async function signOut() {
  await request("session", { method: "DELETE" });
  location.reload();
}

// A JavaScript number would round a 64-bit id in a job's data, so those become BigInts.
function parseJson(text) {
  return JSON.parse(text, (_, value, context) => {
    const isRounded = typeof value === "number" && !Number.isSafeInteger(value);
    return isRounded && /^-?\d+$/.test(context?.source) ? BigInt(context.source) : value;
  });
}

async function request(path, options) {
  let response, text;
  try {
    response = await fetch(new URL(path, ROOT), { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
    text = await response.text();
  } catch {
    throw new ApiError(0, "the host does not answer");
  }
  if (response.status === 204) return null;
  // A proxy, or an application's own authentication, may answer in the dashboard's place.
  if (!response.headers.get("Content-Type")?.startsWith("application/json")) {
    throw new ApiError(response.status, `the answer was not the dashboard's (HTTP ${response.status})`);
  }
  const body = parseJson(text);
  if (!response.ok) throw new ApiError(response.status, body.error ?? `HTTP ${response.status}`);
  return body;
}
