/** Ending the signed-in state, in every tab, so that the next person at this browser finds nothing of the last. */

import { render } from "preact";

import { cookieEvents, request } from "../api/client";
import { closeDrafts, deleteDrafts } from "./drafts";

/** A request may be refused just before the feed says that the token was revoked. */
const REVOCATION_WAIT_MS = 500;

/** All tabs share the cookie. Each tells the others who is signed in, or `null`. */
const tabs = new BroadcastChannel("signed in");
let hasLeft = false;

function clearPage(): void {
  hasLeft = true;
  closeDrafts();
  render(null, document.body);
  sessionStorage.clear();
}

/** Loads the page anew, without its address, so that nothing stays in memory either. */
function restart(): void {
  location.replace("/");
}

async function forgetEverything(): Promise<void> {
  clearPage();
  tabs.postMessage(null);
  await deleteDrafts();
  restart();
}

export async function signOut(): Promise<void> {
  await request("post", "/auth/logout");
  await forgetEverything();
}

/** Leaves the page as soon as `user` is no longer the one who is signed in. */
export function watchSignIn(user: string): void {
  cookieEvents.addEventListener("revoked", forgetEverything);
  // The cookie may only have run out. Its drafts wait for the same person, and are deleted when another signs in.
  cookieEvents.addEventListener("refused", () => {
    if (hasLeft) return;
    clearPage();
    setTimeout(restart, REVOCATION_WAIT_MS);
  });
  tabs.onmessage = ({ data: signedIn }: MessageEvent<string | null>) => {
    if (signedIn === user || hasLeft) return;
    clearPage();
    restart();
  };
  tabs.postMessage(user);
  // Back must not bring a page out of the browser's memory that was rendered for someone else.
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
}
