/** Telling a person, on whichever page they are, that a turn in one of their sessions has ended. */

import { useLayoutEffect } from "preact/hooks";

import { type Api, concerns, get, onNews } from "../api";
import { Loader } from "../api/loader";
import { href, navigate } from "../shell/router";
import { Store } from "../ui";
import { titlePrefix } from "../ui/page";

/** A session whose turn has just ended is among the latest that were active. */
const LATEST_SESSIONS = 25;
/** Busy sessions cause at most one request in this time. */
const CHECK_INTERVAL_MS = 1000;
const BODY_CHARS = 200;

const HEADLINES: Record<Api["TurnOutcome"], string | undefined> = {
  delivered: "Delivered",
  answered: "Answered",
  question: "Question",
  budget_spent: "Out of budget",
  failed: "Failed",
  // Someone has just asked for that.
  cancelled: undefined,
};

/** The sessions in which a turn has ended since the person last looked at them. */
export const unread = new Store<string[]>([]);
unread.subscribe(() => titlePrefix.set(unread.value.length > 0 ? `(${unread.value.length}) ` : ""));

const shown = new Map<string, Notification>();
/** The session whose page this tab has. */
let openSession: string | undefined;
/** By session, the end of the latest turn that the person knows of, in milliseconds. */
const knownEnds = new Map<string, number>();

interface Seen {
  id: string;
  endMs: number;
}

/** What is read in one tab is read in all of them. */
const tabs = new BroadcastChannel("seen turns");
tabs.onmessage = ({ data }: MessageEvent<Seen>) => markRead(data);

function endOf({ turn_ended }: Api["SessionInfo"]): number {
  return turn_ended ? Date.parse(turn_ended) : 0;
}

function markRead({ id, endMs }: Seen): void {
  knownEnds.set(id, Math.max(endMs, knownEnds.get(id) ?? 0));
  shown.get(id)?.close();
  shown.delete(id);
  if (unread.value.includes(id)) unread.set(unread.value.filter((each) => each !== id));
}

function isLookingAt(id: string): boolean {
  return id === openSession && !document.hidden && document.hasFocus();
}

function announce({ id, title, outcome, message }: Api["SessionInfo"]): void {
  const headline = outcome && HEADLINES[outcome];
  if (!headline || isLookingAt(id)) return;
  if (!unread.value.includes(id)) unread.set([...unread.value, id]);
  if (!("Notification" in window) || Notification.permission !== "granted") return;
  try {
    shown.get(id)?.close();
    // The tag makes one notification of those from several tabs.
    const options = { body: message?.slice(0, BODY_CHARS), tag: id, icon: "/app/icon.svg" };
    const notification = new Notification(`${headline}: ${title}`, options);
    notification.onclick = () => {
      window.focus();
      navigate(href("sessions", id));
    };
    shown.set(id, notification);
  } catch {
    // A phone's browser has notifications only for service workers. The tab's title is left.
  }
}

/** Watches the sessions that `person` owns or has prompted, for as long as the app is open. */
export function useTurnNotifications(person: string): void {
  useLayoutEffect(() => {
    // This is the daemon's time, since the browser's clock may differ.
    let openedMs: number | undefined;
    const take = (sessions: Api["SessionInfo"][]): void => {
      openedMs ??= Math.max(0, ...sessions.map(({ active, updated }) => Date.parse(active ?? updated)));
      // A session that was removed cannot be opened, and would be counted for ever.
      const gone = unread.value.filter((id) => !sessions.some((session) => session.id === id));
      for (const id of gone) markRead({ id, endMs: 0 });
      for (const session of sessions) {
        if (endOf(session) <= Math.max(openedMs, knownEnds.get(session.id) ?? 0)) continue;
        knownEnds.set(session.id, endOf(session));
        announce(session);
      }
    };
    const query = { person, order: "activity", children: false, limit: LATEST_SESSIONS } as const;
    const loader = new Loader(
      (signal) => get("/v1/sessions", { query, signal }),
      ({ value }) => value && take(value.items),
    );
    void loader.reload();

    // Unlike a page's resources, this goes on in a hidden tab.
    let timer: number | undefined;
    const check = (): void => {
      timer = undefined;
      void loader.reload();
    };
    const unsubscribe = onNews((news) => {
      if (concerns(news, ["sessions"])) timer ??= setTimeout(check, CHECK_INTERVAL_MS);
    });
    return () => {
      unsubscribe();
      clearTimeout(timer);
      loader.stop();
      for (const notification of shown.values()) notification.close();
    };
  }, [person]);
}

/** Counts a session as read while its page is looked at. `info` is undefined if it is gone. */
export function useMarkingRead(id: string, info: Api["SessionInfo"] | undefined): void {
  const endMs = info ? endOf(info) : 0;
  useLayoutEffect(() => {
    openSession = id;
    const listening = new AbortController();
    const look = (): void => {
      if (!isLookingAt(id)) return;
      markRead({ id, endMs });
      tabs.postMessage({ id, endMs });
    };
    look();
    addEventListener("focus", look, { signal: listening.signal });
    document.addEventListener("visibilitychange", look, { signal: listening.signal });
    return () => {
      openSession = undefined;
      listening.abort();
    };
  }, [id, endMs]);
}
