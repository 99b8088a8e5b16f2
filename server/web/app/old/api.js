/** Calls to the daemon. The browser's cookie stands for the token. */

export class Refusal extends Error {
  /** @param {Api["Failure"]} failure */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** @param {string} method @param {string} path @param {unknown} [body] @param {string} [key] @returns {Promise<Response>} */
export async function request(method, path, body, key) {
  const headers = key ? { "Idempotency-Key": key } : undefined;
  const response = await fetch(path, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Refusal({ code: "unreachable", message: "The server cannot be reached." });
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => ({ code: "unreachable", message: `The server answered ${response.status}.` }));
  if (response.status === 401 && path.startsWith("/v1/")) dispatchEvent(new Event("signedout"));
  throw new Refusal(failure);
}

/** @template T @param {string} path @returns {Promise<T>} */
export async function get(path) {
  return (await request("GET", path)).json();
}

/** @template T @param {string} path @param {unknown} body @param {string} [key] @returns {Promise<T>} */
export async function post(path, body = {}, key) {
  return (await request("POST", path, body, key)).json();
}

/** Every page of a list. @template T @param {string} path @returns {Promise<T[]>} */
export async function all(path) {
  const items = [];
  for (let cursor = ""; ; ) {
    /** @type {{items: T[], next: string | null}} */
    const page = await get(`${path}?limit=1000${cursor}`);
    items.push(...page.items);
    if (!page.next) return items;
    cursor = `&cursor=${page.next}`;
  }
}

/** @param {number} ms @returns {Promise<void>} */
export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** Shows what `load` gives, now and whenever it changes. Only the first failure is thrown: later ones are tried again.
 * @template T @param {AbortSignal} signal @param {number} ms @param {() => Promise<T>} load @param {(value: T) => void} show
 * @returns {Promise<() => Promise<void>>} a function that loads it at once */
export async function live(signal, ms, load, show) {
  let shown = "";
  const update = async () => {
    const value = await load();
    // Ages are in minutes.
    const now = JSON.stringify([value, new Date().getMinutes()]);
    if (now !== shown && !signal.aborted) show(value);
    shown = now;
  };
  await update();
  void (async () => {
    while ((await sleep(ms), !signal.aborted)) if (!document.hidden) await update().catch(() => undefined);
  })();
  return update;
}

/** Opens one of the API's WebSockets. `ended` is its result, and fails with `unreachable` if the connection drops.
 * @param {string} path @param {unknown} first @param {AbortSignal} signal @param {(event: Api["StreamEvent"]) => void} take
 * @returns {{socket: WebSocket, ended: Promise<unknown>}} */
export function stream(path, first, signal, take) {
  const socket = new WebSocket(location.origin.replace("http", "ws") + path);
  const close = () => socket.close();
  signal.addEventListener("abort", close);
  socket.onopen = () => socket.send(JSON.stringify(first));
  const ended = new Promise((resolve, reject) => {
    socket.onmessage = ({ data }) => {
      /** @type {Api["StreamEvent"]} */
      const event = JSON.parse(data);
      if (event.type === "done") resolve(event.data);
      else if (event.type === "failed") reject(new Refusal(event.data));
      else take(event);
    };
    socket.onclose = () => {
      signal.removeEventListener("abort", close);
      reject(new Refusal({ code: "unreachable", message: "The connection was lost." }));
    };
  });
  return { socket, ended };
}
