/** The API's types, which `scripts/lint` generates from its OpenAPI document. */

import type { components, paths } from "../../../../clients/typescript/src/schema";

/** Every schema by its name, as in `Api["SessionInfo"]`. */
export type Api = components["schemas"];

export type Method = "get" | "post" | "delete";

/** The routes that have this method. */
export type Route<M extends Method> = {
  [R in keyof paths]: paths[R] extends Record<M, object> ? R : never;
}[keyof paths];

type Operation<M extends Method, R extends keyof paths> = paths[R][M];

type PartNames<R> = R extends `${string}{${infer Name}}${infer Rest}` ? Name | PartNames<Rest> : never;

/** The values of a route's `{parts}`. */
export type PathOption<R> = [PartNames<R>] extends [never] ? { path?: never } : { path: Record<PartNames<R>, string> };

type QueryOption<O> = O extends { parameters: infer P } ? Pick<P, "query" & keyof P> : never;

type BodyOption<O> = O extends { requestBody: { content: { "application/json": infer Body } } }
  ? { body: Body }
  : { body?: never };

interface CommonOptions {
  /** The idempotency key, which a `Button` or a `Form` gives to its action. */
  key?: string;
  signal?: AbortSignal;
}

export type Options<M extends Method, R extends keyof paths> = PathOption<R> &
  QueryOption<Operation<M, R>> &
  BodyOption<Operation<M, R>> &
  CommonOptions;

/** A call's arguments after its route. Options may be left out if none is required. */
export type Arguments<M extends Method, R extends keyof paths> =
  Record<never, never> extends Options<M, R> ? [options?: Options<M, R>] : [options: Options<M, R>];

export type Answer<M extends Method, R extends keyof paths> =
  Operation<M, R> extends { responses: { 200: { content: { "application/json": infer Result } } } } ? Result : never;

export interface Page<T> {
  items: T[];
  next?: string | null;
}

/** What a list's route lists. */
export type Item<R extends keyof paths> = Answer<"get", R> extends Page<infer T> ? T : never;
