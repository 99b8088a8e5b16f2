/** The session whose page is open, and what the person at the page may do with it. */

import { createContext } from "preact";
import { useContext } from "preact/hooks";

import { type Api, post } from "../api";
import { href, navigate } from "../shell";

export interface OpenSession {
  info: Api["SessionInfo"];
  access: Api["SessionAccess"];
  /** Resolves when the page shows the session as it is now. */
  reload: () => Promise<void>;
}

export const SessionContext = createContext<OpenSession | undefined>(undefined);

export function useSession(): OpenSession {
  const session = useContext(SessionContext);
  if (!session) throw new Error("No session is open.");
  return session;
}

export function takesPrompts({ state, reopens }: Api["SessionInfo"]): boolean {
  return state !== "closed" || reopens;
}

export function mayRewind({ info, access }: OpenSession): boolean {
  return access.may_manage && info.state !== "working" && takesPrompts(info);
}

/** Forks a session at the end of `turn`, or as it is now, and opens the fork. */
export async function openFork(session: string, key: string, turn?: number): Promise<void> {
  const fork = await post("/v1/sessions/{session}/fork", { path: { session }, body: { turn }, key });
  navigate(href("sessions", fork.id));
}
