import "./memories.css";

import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";

import { all, type Api, useResource } from "../api";
import { useMe } from "../shell";
import { Button, counted, Heading, Loaded, Section } from "../ui";
import { Editor } from "./Editor";
import type { Folders } from "./folders";
import { Kept } from "./Kept";
import { Proposal, type ProposalInfo } from "./Proposal";

interface Memories {
  kept: Api["MemoryInfo"][];
  proposals: ProposalInfo[];
  folders: Folders;
}

async function load(signal: AbortSignal): Promise<Memories> {
  const [notes, folders] = await Promise.all([
    all("/v1/memories", { query: { decided: true }, signal }),
    all("/v1/memory-folders", { signal }),
  ]);
  const isProposal = (note: Api["MemoryInfo"]): note is ProposalInfo => typeof note.id === "string";
  return { kept: notes.filter((note) => !isProposal(note)), proposals: notes.filter(isProposal), folders };
}

export function MemoriesPage(): VNode {
  const memories = useResource(load, [], ["memories", "images", "logins", "settings"]);
  const [editing, setEditing] = useState<{ file?: string }>();
  const intro = useMe().admin
    ? "Notes that the agent gets in later sessions. What it proposes is kept only once you approve it."
    : "Notes that the agent gets in your sessions. You can change your own, and an admin the others.";
  return (
    <>
      <Heading title="Memories" intro={intro}>
        {memories.value && <Button onAct={() => setEditing({})}>New memory</Button>}
      </Heading>
      <Loaded resource={memories}>
        {({ kept, proposals, folders }) => (
          <>
            <Proposals kept={kept} proposals={proposals} folders={folders} onChange={memories.reload} />
            <Kept
              memories={kept}
              folders={folders}
              onEdit={(file) => setEditing({ file })}
              onChange={memories.reload}
            />
            {editing && (
              <Editor
                file={editing.file}
                kept={kept}
                folders={folders}
                onChange={memories.reload}
                onClose={() => setEditing(undefined)}
              />
            )}
          </>
        )}
      </Loaded>
    </>
  );
}

function Proposals({ kept, proposals, folders, onChange }: Memories & { onChange: () => Promise<void> }): VNode {
  // One that has waited on this page keeps its place when anybody decides it. So no other slides under the pointer.
  const placed = useRef(new Set<string>()).current;
  for (const { id, decision } of proposals) if (!decision) placed.add(id);
  const current = proposals.filter(({ id }) => placed.has(id));
  const earlier = proposals.filter(({ id }) => !placed.has(id));

  const card = (proposal: ProposalInfo): VNode => {
    const present = kept.find(({ file }) => file === proposal.file)?.text ?? null;
    return <Proposal key={proposal.id} proposal={proposal} present={present} folders={folders} onChange={onChange} />;
  };
  return (
    <Section title="Proposed">
      {current.map(card)}
      {current.length === 0 && (
        <div class="muted">
          Nothing to approve. When a session learns something that later ones need, its proposal waits here.
        </div>
      )}
      {earlier.length > 0 && (
        <details class="memory-decisions">
          <summary>{counted(earlier.length, "decision")} in the last day</summary>
          {earlier.map(card)}
        </details>
      )}
    </Section>
  );
}
