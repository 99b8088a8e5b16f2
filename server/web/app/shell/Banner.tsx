import type { VNode } from "preact";

import { type Connection, connection } from "../api/feed";
import { useStore } from "../ui";

function Trouble({ state, health }: Connection): VNode | null {
  if (state === "away") {
    return <p>rewarm cannot be reached, so this page may be out of date. It will catch up by itself.</p>;
  } else if (health?.is_database_away) {
    return <p>rewarm’s database does not answer, so most actions fail. This page will catch up by itself.</p>;
  } else if (health?.settings_problem) {
    return (
      <details>
        <summary>rewarm’s settings are broken.</summary>
        <pre tabIndex={0}>{health.settings_problem}</pre>
      </details>
    );
  }
  return null;
}

/** Says when the daemon is away or its settings are broken, for as long as that lasts. */
export function Banner(): VNode {
  return (
    <div class="banner" aria-live="polite">
      <Trouble {...useStore(connection)} />
    </div>
  );
}
