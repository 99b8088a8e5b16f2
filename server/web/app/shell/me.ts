/** Who is signed in. */

import { createContext } from "preact";
import { useContext } from "preact/hooks";

import type { Api } from "../api/types";

export const Me = createContext<Api["Identity"] | undefined>(undefined);

/** It follows the settings and their logins. */
export function useMe(): Api["Identity"] {
  const me = useContext(Me);
  if (!me) throw new Error("Nobody is signed in.");
  return me;
}

/** A token without a user acts as the user `admin`. */
export function nameOf(me: Api["Identity"]): string {
  return me.user ?? "admin";
}

/** Signs in through a forge, or connects its account, and comes back to the page that is open. */
export function forgeSignInLink(forge: string): string {
  const [page = ""] = location.hash.slice(1).split("?");
  return `/auth/forges/${encodeURIComponent(forge)}?${new URLSearchParams({ page })}`;
}
