/** A typed client for rewarm's HTTP API. `npm run build` generates `schema.ts` from the OpenAPI document. */

import createClient, { type Client } from "openapi-fetch";

import type { components, paths } from "./schema.js";

export type Schemas = components["schemas"];

/** A request that the daemon refused or could not carry out. */
export class RewarmError extends Error {
  readonly code: Schemas["Code"];
  /** That of the HTTP answer, or 0 for a stream that failed without one. */
  readonly status: number;

  constructor(status: number, failure: Schemas["Failure"]) {
    super(failure.message);
    this.code = failure.code;
    this.status = status;
  }
}

/** The error in an HTTP answer, which may be a proxy's. */
export function refusal(status: number, body: string): RewarmError {
  try {
    const failure = JSON.parse(body) as Schemas["Failure"];
    if (failure.code) return new RewarmError(status, failure);
  } catch {
    // It is not the daemon's.
  }
  return new RewarmError(status, { code: "internal", message: `the server answered ${status}` });
}

/** A client whose calls throw a {@link RewarmError} when they fail. */
export function connect(url: string, token: string): Client<paths> {
  const client = createClient<paths>({ baseUrl: url, headers: { Authorization: `Bearer ${token}` } });
  client.use({
    async onResponse({ response }): Promise<undefined> {
      if (!response.ok) throw refusal(response.status, await response.text().catch(() => ""));
    },
  });
  return client;
}

interface Page<T> {
  items: T[];
  next: string | null;
}

/** Every item of a list, page by page. */
export async function* all<T>(page: (cursor?: string) => Promise<{ data?: Page<T> }>): AsyncGenerator<T> {
  let cursor: string | undefined;
  do {
    const { data } = await page(cursor);
    yield* data?.items ?? [];
    cursor = data?.next ?? undefined;
  } while (cursor !== undefined);
}
