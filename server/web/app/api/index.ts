/** How pages reach the daemon. */

export { address, all, get, post, remove, request } from "./client";
export { ApiError, explain, hasCode, isPassing } from "./errors";
export { concerns, connection, type News, onNews, type Subject } from "./feed";
export { type List, type Paging, type Resource, useList, useResource } from "./resource";
export { type Stream, stream } from "./stream";
export type { Api } from "./types";
