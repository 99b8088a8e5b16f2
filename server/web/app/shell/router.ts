/** Addresses, which are `#/SECTION/ID?QUERY`, and what each entry of the browser's history remembers. */

import { useState } from "preact/hooks";

import { newKey } from "../ui/action";
import { Store, useStore } from "../ui/store";

export interface Route {
  section: string;
  /** Empty on a section's own page. */
  id: string;
  query: URLSearchParams;
  /** Tells this entry of the history from others with the same address. */
  entry: string;
}

/** A part of an address as text, or as it is if its escapes are broken. */
export function decoded(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function currentRoute(): Route {
  if (!history.state?.entry) history.replaceState({ entry: newKey() }, "");
  const [path = "", ...query] = location.hash.split("?");
  const [, section, ...id] = path.split("/");
  return {
    section: section || "sessions",
    id: decoded(id.join("/")),
    query: new URLSearchParams(query.join("?")),
    entry: history.state.entry,
  };
}

const route = new Store(currentRoute());
// A link to the address that is open already fires only the first of these.
for (const event of ["popstate", "hashchange"]) addEventListener(event, () => route.set(currentRoute()));

export function useRoute(): Route {
  return useStore(route);
}

/** The address of a page. Query fields that are empty are left out. */
export function href(section: string, id = "", query: Record<string, string | undefined> = {}): string {
  const fields = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
  const path = id ? `#/${section}/${encodeURIComponent(id)}` : `#/${section}`;
  return fields.length > 0 ? `${path}?${new URLSearchParams(fields)}` : path;
}

/** With `replace`, Back skips the page that is being left. */
export function navigate(address: string, { replace = false } = {}): void {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  route.set(currentRoute());
}

/** One field of the address's query, such as a filter or a tab. Setting it adds nothing to the history. */
export function useQuery(name: string): [value: string, set: (value: string) => void] {
  const set = (value: string): void => {
    const { section, id, query } = route.value;
    history.replaceState(history.state, "", href(section, id, { ...Object.fromEntries(query), [name]: value }));
    route.set(currentRoute());
  };
  return [useRoute().query.get(name) ?? "", set];
}

/** What was remembered for an entry of the history. Signing out clears it. */
export function recall<T>(entry: string, name: string): T | undefined {
  const text = sessionStorage.getItem(`${entry} ${name}`);
  return text === null ? undefined : JSON.parse(text);
}

export function remember(entry: string, name: string, value: unknown): void {
  sessionStorage.setItem(`${entry} ${name}`, JSON.stringify(value));
}

/** Like `useState`, for a small JSON value that Back and a reload bring back. */
export function useHistoryState<T>(name: string, initial: T): [value: T, set: (value: T) => void] {
  const [value, setValue] = useState(() => recall<T>(route.value.entry, name) ?? initial);
  const set = (next: T): void => {
    remember(route.value.entry, name, next);
    setValue(next);
  };
  return [value, set];
}
