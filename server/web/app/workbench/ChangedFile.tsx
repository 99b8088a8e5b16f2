/** One changed file: its name, what happened to it, and its lines. */

import type { VNode } from "preact";
import { useState } from "preact/hooks";

import type { Api } from "../api";
import { Badge } from "../ui";
import { DiffLines } from "./DiffLines";
import { visible } from "./lines";

const ORDINARY_MODE = "100644";
const KINDS: Record<string, string> = {
  [ORDINARY_MODE]: "File",
  "100755": "Executable",
  "120000": "Link",
  "160000": "Submodule",
};

interface ChangedFileProps {
  session: string;
  file: Api["ChangedFile"];
  startsOpen: boolean;
  /** Undefined if the session takes no more prompts. */
  onPrompt: ((text: string) => void) | undefined;
}

export function ChangedFile({ session, file, startsOpen, onPrompt }: ChangedFileProps): VNode {
  const [isOpen, setOpen] = useState(startsOpen);
  const { path, old_path, old_mode, mode, lines, hunks } = file;
  const kind = kindOf(file);
  return (
    <details class="changes-file" open={isOpen} onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        <code>
          {old_path && <span class="muted">{visible(old_path)} → </span>}
          {visible(path)}
        </code>
        {!old_mode && <Badge tone="good">New</Badge>}
        {!mode && <Badge tone="bad">Deleted</Badge>}
        {old_path && <Badge tone="merged">Renamed</Badge>}
        {kind && <Badge>{kind}</Badge>}
        {lines ? hunks !== "" && <Counts {...lines} /> : <Badge>Binary</Badge>}
      </summary>
      {isOpen &&
        (hunks ? (
          <DiffLines session={session} path={path} hunks={hunks} onPrompt={onPrompt} />
        ) : (
          <p class="changes-note">{whyNoLines(file)}</p>
        ))}
    </details>
  );
}

export function Counts({ added, removed }: Api["ChangedLines"]): VNode {
  return (
    <span class="changes-counts">
      <ins>+{added.toLocaleString("en")}</ins> <del>−{removed.toLocaleString("en")}</del>
    </span>
  );
}

/** What to say of a file's mode: how it changed, or what a new, deleted or unusual file is. */
function kindOf({ old_mode, mode }: Api["ChangedFile"]): string | undefined {
  const [before, after] = [old_mode, mode].map((each) => (each ? (KINDS[each] ?? each) : undefined));
  if (before === "File" && after === "Executable") return "Made executable";
  if (before === "Executable" && after === "File") return "No longer executable";
  if (before && after && before !== after) return `${before} → ${after}`;
  const kind = after ?? before;
  return kind === "File" || (kind === "Executable" && before) ? undefined : kind;
}

function whyNoLines({ old_mode, mode, lines, hunks }: Api["ChangedFile"]): string {
  if (!lines) return "It is not text.";
  if (hunks !== "") return "This change is too large to show here. It is in the download.";
  return old_mode && mode ? "Its content is the same." : "It is empty.";
}
