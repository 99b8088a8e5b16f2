/** Hooks that load what a page shows, and load it again when the change feed says so. */

import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { useHistoryState } from "../shell/router";
import { MAX_PAGE_ITEMS } from "./client";
import { concerns, onNews, type Subject } from "./feed";
import { Loader, type Outcome } from "./loader";
import type { Page } from "./types";

export interface Resource<T> {
  /** Undefined until the first load. It stays while the next is under way, and through a passing failure. */
  value: T | undefined;
  /** Why the latest load failed. */
  error: unknown;
  /** Loads it now. Resolves when that has been shown, and never fails. */
  reload: () => Promise<void>;
}

export interface List<T> extends Resource<T[]> {
  /** Undefined at the end of the list. */
  showMore: (() => Promise<void>) | undefined;
}

/** Calls `load` now, when one of `inputs` changes, and on news of `subjects`. */
export function useResource<T>(
  load: (signal: AbortSignal) => Promise<T>,
  inputs: readonly unknown[],
  subjects: readonly Subject[],
): Resource<T> {
  const [outcome, setOutcome] = useState<Outcome<T>>({});
  const loader = useRef<Loader<T>>(null);
  const latest = useRef({ load, subjects });
  latest.current = { load, subjects };

  useLayoutEffect(() => {
    const own = new Loader((signal) => latest.current.load(signal), setOutcome);
    loader.current = own;
    void own.reload();
    const unsubscribe = onNews((news) => {
      if (concerns(news, latest.current.subjects)) own.reloadSoon();
    });
    return () => {
      unsubscribe();
      own.stop();
    };
    // eslint-disable-next-line react-hooks/exhaustive-deps -- the caller names them
  }, inputs);

  return { value: outcome.value, error: outcome.error, reload: async () => loader.current?.reload() };
}

export interface Paging {
  limit: number;
  cursor?: string;
}

const PAGE_ITEMS = 50;

/**
 * The start of a long list, which can be extended. Back brings as much of it as was shown.
 * `name` tells the lists of one page apart.
 */
export function useList<T>(
  name: string,
  loadPage: (paging: Paging, signal: AbortSignal) => Promise<Page<T>>,
  inputs: readonly unknown[],
  subjects: readonly Subject[],
): List<T> {
  const [remembered, remember] = useHistoryState(`length of ${name}`, PAGE_ITEMS);
  const length = useRef(remembered);

  const load = async (signal: AbortSignal): Promise<Page<T>> => {
    const items: T[] = [];
    let cursor: string | undefined;
    do {
      const page = await loadPage({ limit: Math.min(length.current - items.length, MAX_PAGE_ITEMS), cursor }, signal);
      items.push(...page.items);
      cursor = page.next ?? undefined;
    } while (cursor && items.length < length.current);
    return { items, next: cursor };
  };
  const { value, error, reload } = useResource(load, inputs, subjects);

  const showMore = (): Promise<void> => {
    length.current += PAGE_ITEMS;
    remember(length.current);
    return reload();
  };
  return { value: value?.items, error, reload, showMore: value?.next ? showMore : undefined };
}
