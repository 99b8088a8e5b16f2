import type { VNode } from "preact";

import { Button, Menu } from "../ui";
import { forgeSignInLink, nameOf, useMe } from "./me";
import { href, useRoute } from "./router";
import { pathOf, type Section } from "./sections";
import { signOut } from "./signing-out";
import { switchTheme } from "./theme";

interface NavigationProps {
  sections: Section[];
  onShortcuts: () => void;
}

/** One row: the sections, which a narrow window folds into a menu, and the account. */
export function Navigation({ sections, onShortcuts }: NavigationProps): VNode {
  const me = useMe();
  const route = useRoute();
  const current = sections.find((section) => pathOf(section) === route.section);
  return (
    <nav aria-label="Sections">
      <a class="brand" href={href("sessions")} aria-label="rewarm">
        <img src="/app/icon.svg" alt="" />
        <span class="wide">rewarm</span>
      </a>
      <Menu class="sections" label={current?.name ?? "Pages"}>
        {sections.map((section) => (
          <a key={section.name} href={href(pathOf(section))} aria-current={section === current ? "page" : undefined}>
            {section.name}
          </a>
        ))}
      </Menu>
      <div class="unconnected clipped">
        {me.unconnected.map((forge) => (
          <a key={forge} href={forgeSignInLink(forge)}>
            Connect {forge}
          </a>
        ))}
      </div>
      <Menu class="account" label={<span>{nameOf(me)}</span>} aria-label={`Account: ${nameOf(me)}`}>
        <Button onAct={switchTheme}>Switch theme</Button>
        <Button onAct={onShortcuts}>Keyboard shortcuts</Button>
        <a href="/app/licenses.txt" target="_blank">
          Licences
        </a>
        <Button onAct={signOut}>Sign out</Button>
      </Menu>
    </nav>
  );
}
