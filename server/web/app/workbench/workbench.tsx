/** The tabs beside a session's conversation. In a narrow window, the conversation is one of them. */

import "./workbench.css";

import type { ComponentChildren, VNode } from "preact";
import { useId, useState } from "preact/hooks";

import type { Api } from "../api";
import { classes, Store, useStore } from "../ui";
import { ChangesTab } from "./ChangesTab";
import { EditorTab } from "./EditorTab";
import { MediaTab } from "./MediaTab";
import { PreviewTab } from "./PreviewTab";
import { Tabs } from "./Tabs";
import { TerminalTab } from "./TerminalTab";

const TOOLS = ["Changes", "Media", "Terminal", "Preview", "VS Code"] as const;
type Tool = (typeof TOOLS)[number];
type Tab = Tool | "Conversation";

const narrowWindow = matchMedia("(max-width: 1000px)");
const narrow = new Store(narrowWindow.matches);
narrowWindow.addEventListener("change", ({ matches }) => narrow.set(matches));

interface WorkbenchProps {
  session: Api["SessionInfo"];
  /** Adds text to the prompt that is being written. */
  onPrompt: (text: string) => void;
  conversation: ComponentChildren;
}

export function Workbench(props: WorkbenchProps): VNode {
  // Nothing that a tab holds, such as a shell, may pass to another session.
  return <Workspace key={props.session.id} {...props} />;
}

function Workspace({ session, onPrompt, conversation }: WorkbenchProps): VNode {
  const id = useId();
  const isNarrow = useStore(narrow);
  const [wanted, setWanted] = useState<Tab>("Conversation");
  const chosen = wanted === "Conversation" && !isNarrow ? "Changes" : wanted;
  // A tab is made when it is first chosen, and is kept from then on.
  const [opened] = useState(() => new Set<Tab>());
  opened.add(chosen);

  const content = (tool: Tool): VNode => {
    const tab = { session, isShown: tool === chosen };
    switch (tool) {
      case "Changes":
        return (
          <ChangesTab
            {...tab}
            onPrompt={(text) => {
              setWanted("Conversation");
              // A box that is hidden cannot take the focus, so this waits until the conversation is shown.
              requestAnimationFrame(() => onPrompt(text));
            }}
          />
        );
      case "Media":
        return <MediaTab {...tab} />;
      case "Terminal":
        return <TerminalTab {...tab} onLeave={() => document.getElementById(`${id}-Terminal`)?.focus()} />;
      case "Preview":
        return <PreviewTab {...tab} />;
      case "VS Code":
        return <EditorTab {...tab} />;
    }
  };
  return (
    <div class={classes("workbench", !isNarrow && "split")}>
      <div class={classes("workbench-conversation", isNarrow && chosen !== "Conversation" && "covered")}>
        {conversation}
      </div>
      <Tabs<Tab> id={id} names={isNarrow ? ["Conversation", ...TOOLS] : TOOLS} chosen={chosen} onChoose={setWanted} />
      {TOOLS.filter((tool) => opened.has(tool)).map((tool) => (
        <div
          key={tool}
          class={classes("workbench-panel", tool !== chosen && "covered")}
          role="tabpanel"
          aria-label={tool}
        >
          {content(tool)}
        </div>
      ))}
    </div>
  );
}
