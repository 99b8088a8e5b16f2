import { Fragment, type VNode } from "preact";

import { Dialog } from "../ui";
import type { Section } from "./sections";

const EVERYWHERE = [
  { keys: "/", does: "Write a prompt" },
  { keys: "Enter", does: "Send it; Shift+Enter makes a new line" },
  { keys: "Ctrl+Enter", does: "Steer your turn that is under way with it" },
  { keys: "f", does: "Search" },
  { keys: "j, k", does: "Next and previous in a list" },
  { keys: "Shift+Esc", does: "Leave the terminal" },
];

export function Shortcuts({ sections, onClose }: { sections: Section[]; onClose: () => void }): VNode {
  const shortcuts = [...EVERYWHERE, ...sections.map(({ key, name }) => ({ keys: `g ${key}`, does: name }))];
  return (
    <Dialog title="Keyboard" onClose={onClose}>
      <dl>
        {shortcuts.map(({ keys, does }) => (
          <Fragment key={keys}>
            <dt>
              <kbd>{keys}</kbd>
            </dt>
            <dd>{does}</dd>
          </Fragment>
        ))}
      </dl>
    </Dialog>
  );
}
