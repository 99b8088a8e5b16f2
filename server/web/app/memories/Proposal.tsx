import type { VNode } from "preact";

import { type Api, post } from "../api";
import { href } from "../shell";
import { Badge, Button, Time } from "../ui";
import { audienceOf, folderOf, type Folders, nameOf } from "./folders";
import { MemoryChange } from "./MemoryText";

export type ProposalInfo = Api["MemoryInfo"] & { id: string };

interface ProposalProps {
  proposal: ProposalInfo;
  /** The present text of the memory that it is about, or null if there is none. */
  present: string | null;
  folders: Folders;
  onChange: () => Promise<void>;
}

/** It keeps its size when it is decided, and Undo is away from the other buttons, so no stray click hits anything. */
export function Proposal({ proposal, present, folders, onChange }: ProposalProps): VNode {
  const { id, file, text = null, reason, session, decision } = proposal;
  const before = decision?.approved ? (decision.replaced ?? null) : present;
  const kind = text === null ? "Delete" : before === null ? "New" : "Change";
  const path = { proposal: id };
  // A refusal means that the page is behind, so it catches up then too.
  const send = (request: Promise<unknown>): Promise<unknown> => request.finally(onChange);
  const canUndo = !decision?.approved || present === text;

  return (
    <article class="card padded memory" aria-label={`Proposal for ${nameOf(file)}`}>
      <div class="actions">
        <h3>{nameOf(file)}</h3>
        <Badge tone={kind === "Delete" ? "bad" : "plain"}>{kind}</Badge>
        <small class="grows">{audienceOf(folderOf(file), folders)}</small>
      </div>
      {(reason || session) && (
        <p class="muted">
          {reason} {session && <a href={href("sessions", session)}>See the session</a>}
        </p>
      )}
      <MemoryChange before={before ?? ""} after={text ?? ""} />
      {decision ? (
        <div key="decided" class="actions memory-decision">
          {canUndo && <Button onAct={() => send(post("/v1/memories/{proposal}/undo", { path }))}>Undo</Button>}
          <span role="status">
            <Badge tone={decision.approved ? "good" : "plain"}>{decision.approved ? "Approved" : "Rejected"}</Badge>{" "}
            <small>
              <Time at={decision.time} />
              {!canUndo && ", and changed since"}
            </small>
          </span>
        </div>
      ) : (
        <div key="waiting" class="actions memory-decision">
          <span class="grows" />
          <Button onAct={() => send(post("/v1/memories/{proposal}/reject", { path }))}>Reject</Button>
          <Button
            primary
            onAct={() => send(post("/v1/memories/{proposal}/approve", { path, body: { seen: { text: before } } }))}
          >
            Approve
          </Button>
        </div>
      )}
    </article>
  );
}
