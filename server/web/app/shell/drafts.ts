/**
 * What one person has typed or chosen and not yet sent. It outlives a reload, and not their sign-out.
 *
 * It is in IndexedDB, which has room for pictures. All of it is read at the start, so that pages need not wait.
 */

import { clear, del, entries, set } from "idb-keyval";

import { Store, useStore } from "../ui/store";

/** Each draft is stored under its owner's name and its own. */
type StoredKey = [owner: string, name: string];

const stores = new Map<string, Store<unknown>>();
let owner: string | undefined;

function storeOf(name: string): Store<unknown> {
  const store = stores.get(name) ?? new Store<unknown>(undefined);
  stores.set(name, store);
  return store;
}

/** A browser may refuse storage. Drafts then last only as long as the page. */
async function ifPossible<T>(work: () => Promise<T>): Promise<T | undefined> {
  try {
    return await work();
  } catch {
    return undefined;
  }
}

/** Reads `user`'s drafts, and deletes anyone else's. */
export async function openDrafts(user: string): Promise<void> {
  owner = user;
  for (const [key, value] of (await ifPossible(() => entries<StoredKey, unknown>())) ?? []) {
    const [storedOwner, name] = key;
    if (storedOwner === user) storeOf(name).set(value);
    else await ifPossible(() => del(key));
  }
}

/** Stores nothing more, such as what a page would save as it closes. */
export function closeDrafts(): void {
  owner = undefined;
}

export async function deleteDrafts(): Promise<void> {
  await ifPossible(clear);
}

export const drafts = {
  get<T>(name: string): T | undefined {
    return storeOf(name).value as T | undefined;
  },

  /** `undefined` deletes it. Each call stores the whole value, so keep pictures under a name of their own. */
  set(name: string, value: unknown): void {
    storeOf(name).set(value);
    if (owner === undefined) return;
    const key: StoredKey = [owner, name];
    void ifPossible(() => (value === undefined ? del(key) : set(key, value)));
  },
};

/** Like `useState`, for a draft. All components that use one name share its value. */
export function useDraft<T>(name: string, initial: T): [value: T, set: (value: T | undefined) => void] {
  const value = useStore(storeOf(name)) as T | undefined;
  return [value ?? initial, (next) => drafts.set(name, next)];
}
