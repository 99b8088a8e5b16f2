/** Calls to the daemon, typed by their routes. The browser's cookie stands for the token. */

import { ApiError } from "./errors";
import type { Answer, Api, Arguments, Item, Method, Page, Route } from "./types";

/** The most that a list gives at once. */
export const MAX_PAGE_ITEMS = 1000;

interface AnyOptions {
  path?: Record<string, string>;
  query?: object;
  body?: unknown;
  key?: string;
  signal?: AbortSignal;
}

/** Fires `refused` when the daemon no longer accepts the cookie, and `revoked` if that is known to be on purpose. */
export const cookieEvents = new EventTarget();

/** A route with its parts and its query filled in. Query fields that are empty are left out. */
export function address(route: string, { path = {}, query = {} }: Pick<AnyOptions, "path" | "query">): string {
  const filled = route.replace(/\{(\w+)\}/g, (_, name: string) => encodeURIComponent(path[name] ?? ""));
  const fields = Object.entries(query).filter(([, value]) => value !== undefined && value !== null && value !== "");
  const search = new URLSearchParams(fields.map(([name, value]) => [name, String(value)]));
  return fields.length > 0 ? `${filled}?${search}` : filled;
}

function unreachable(): ApiError {
  return new ApiError({ code: "unreachable", message: "rewarm cannot be reached." });
}

async function failureOf(response: Response): Promise<ApiError> {
  const failure: Partial<Api["Failure"]> | null = await response.json().catch(() => null);
  if (failure?.code && failure.message) return new ApiError({ code: failure.code, message: failure.message });
  // It is a proxy's answer.
  const code = response.status >= 500 ? "unreachable" : "bad_request";
  return new ApiError({ code, message: `The server answered with the status ${response.status}.` });
}

/** An untyped request, for an answer that is not JSON or a route outside the API. It throws an `ApiError`. */
export async function request(method: Method, route: string, options: AnyOptions = {}): Promise<Response> {
  const { key, signal } = options;
  const response = await fetch(address(route, options), {
    method: method.toUpperCase(),
    headers: key ? { "Idempotency-Key": key } : {},
    body: method === "post" ? JSON.stringify(options.body ?? {}) : undefined,
    cache: "no-store",
    signal,
  }).catch(() => {
    throw unreachable();
  });
  if (response.ok) return response;
  if (response.status === 401 && route.startsWith("/v1/")) cookieEvents.dispatchEvent(new Event("refused"));
  throw await failureOf(response);
}

async function call<T>(method: Method, route: string, options: unknown): Promise<T> {
  const response = await request(method, route, options as AnyOptions | undefined);
  return response.json().catch(() => {
    throw unreachable();
  });
}

export function get<R extends Route<"get">>(route: R, ...[options]: Arguments<"get", R>): Promise<Answer<"get", R>> {
  return call("get", route, options);
}

export function post<R extends Route<"post">>(
  route: R,
  ...[options]: Arguments<"post", R>
): Promise<Answer<"post", R>> {
  return call("post", route, options);
}

export function remove<R extends Route<"delete">>(
  route: R,
  ...[options]: Arguments<"delete", R>
): Promise<Answer<"delete", R>> {
  return call("delete", route, options);
}

/** Every item of a list. */
export async function all<R extends Route<"get">>(route: R, ...[given]: Arguments<"get", R>): Promise<Item<R>[]> {
  const options = given as AnyOptions | undefined;
  const items: Item<R>[] = [];
  let cursor: string | null | undefined;
  do {
    const query = { ...options?.query, limit: MAX_PAGE_ITEMS, cursor };
    const page: Page<Item<R>> = await call("get", route, { ...options, query });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}
