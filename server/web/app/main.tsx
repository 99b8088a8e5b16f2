/** Starts the app: the sign-in page, or the frame around a signed-in person's pages. */

// These come first, so that a page's own styles override them.
import "./ui/base.css";
import "./ui/controls.css";
import "./ui/page.css";
import "./ui/table.css";
import "./shell/shell.css";

import { render } from "preact";

import { type Api, explain, get, hasCode } from "./api";
import { connection, followFeed } from "./api/feed";
import { App } from "./shell/App";
import { openDrafts } from "./shell/drafts";
import { nameOf } from "./shell/me";
import { SignIn } from "./shell/SignIn";
import { watchSignIn } from "./shell/signing-out";
import { applyTheme } from "./shell/theme";
import { Heading } from "./ui";
import { ignoreRepeats } from "./ui/repeats";

const RETRY_MS = 2000;
/** How long the first page waits for the feed. One that loads sooner has to load again when the feed begins. */
const FEED_PATIENCE_MS = 500;

/** Waits until the daemon answers. Undefined if nobody is signed in. */
async function identify(): Promise<Api["Identity"] | undefined> {
  for (;;) {
    try {
      return await get("/v1/me");
    } catch (error) {
      if (hasCode(error, "unauthorized")) return undefined;
      render(
        <main>
          <Heading title="Waiting for rewarm" facts={`${explain(error)} This page keeps trying.`} />
        </main>,
        document.body,
      );
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

function feedHasBegun(): Promise<unknown> {
  void followFeed();
  return new Promise((resolve) => {
    connection.subscribe(resolve);
    setTimeout(resolve, FEED_PATIENCE_MS);
  });
}

async function start(): Promise<void> {
  applyTheme();
  ignoreRepeats();
  const identity = await identify();
  if (!identity) return render(<SignIn />, document.body);
  watchSignIn(nameOf(identity));
  await Promise.all([openDrafts(nameOf(identity)), feedHasBegun()]);
  render(<App identity={identity} />, document.body);
}

void start();
