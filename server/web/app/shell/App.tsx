import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { type Api, get, useResource } from "../api";
import { useTurnNotifications } from "../sessions/notifications";
import { Banner } from "./Banner";
import { focusContent, useKeyboard } from "./keyboard";
import { Main } from "./Main";
import { Me, nameOf } from "./me";
import { Navigation } from "./Navigation";
import { Notices } from "./Notices";
import { useRoute } from "./router";
import { sectionsFor } from "./sections";
import { Shortcuts } from "./Shortcuts";

/** The frame around every page. `identity` is what the daemon said at the start. */
export function App({ identity }: { identity: Api["Identity"] }): VNode {
  const me = useResource(() => get("/v1/me"), [], ["settings", "logins"]).value ?? identity;
  const route = useRoute();
  const sections = sectionsFor(me);
  const [showsShortcuts, setShowsShortcuts] = useState(false);
  const showShortcuts = (): void => setShowsShortcuts(true);
  useKeyboard(sections, showShortcuts);
  useTurnNotifications(nameOf(me));

  return (
    <Me.Provider value={me}>
      <header class="top">
        <button type="button" class="skip" onClick={focusContent}>
          Skip to the content
        </button>
        <Navigation sections={sections} onShortcuts={showShortcuts} />
        <Banner />
      </header>
      <Main key={`${route.section}/${route.id}`} route={route} />
      <Notices />
      {showsShortcuts && <Shortcuts sections={sections} onClose={() => setShowsShortcuts(false)} />}
    </Me.Provider>
  );
}
