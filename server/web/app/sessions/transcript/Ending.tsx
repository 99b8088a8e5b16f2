/** The end of a turn, and what can be done from there. */

import type { VNode } from "preact";

import { type Api, post } from "../../api";
import { Badge, Button, ConfirmButton, Message, type Tone } from "../../ui";
import { useDraftModel } from "../composer/draft";
import { mayRewind, openFork, takesPrompts, useSession } from "../context";
import { reason } from "./pieces";
import { Said } from "./Reply";
import type { Logged } from "./timeline";

const OUTCOMES: Record<Api["TurnOutcome"], { label: string; tone: Tone }> = {
  delivered: { label: "Delivered", tone: "good" },
  answered: { label: "Answered", tone: "plain" },
  question: { label: "Question", tone: "busy" },
  budget_spent: { label: "Out of budget", tone: "bad" },
  cancelled: { label: "Cancelled", tone: "plain" },
  failed: { label: "Failed", tone: "bad" },
};
const UNFINISHED: (Api["TurnOutcome"] | null | undefined)[] = ["failed", "budget_spent", "cancelled"];

interface EndingProps {
  event: Logged<"turn_ended">;
  undone: boolean;
  /** Whether it ends the conversation's latest turn. */
  isLatest: boolean;
}

export function Ending({ event: { turn, outcome, message }, undone, isLatest }: EndingProps): VNode {
  const session = useSession();
  const { info, reload } = session;
  const path = { session: info.id };
  const hasSnapshot = turn in info.snapshots;
  const mayRetry = isLatest && UNFINISHED.includes(info.outcome) && info.state !== "working" && takesPrompts(info);
  const rewind = (): Promise<void> => post("/v1/sessions/{session}/rewind", { path, body: { turn } }).then(reload);
  const { label, tone } = OUTCOMES[outcome];
  return (
    <>
      {outcome === "question" && <Said text={message} />}
      {(outcome === "failed" || outcome === "budget_spent") && (
        <div class="problem">
          <Message text={reason(message)} />
        </div>
      )}
      <div class="ending">
        {undone ? <Badge>Undone</Badge> : <Badge tone={tone}>{label}</Badge>}
        <span class="grows">Turn {turn}</span>
        {mayRetry && <RetryButton />}
        {hasSnapshot && mayRewind(session) && (
          <ConfirmButton
            small
            quiet
            question={`${undone ? "Return" : "Rewind"} to the end of turn ${turn}?`}
            detail="The conversation, the files and the running VM go back. What was pushed stays, and the rewind can be undone."
            verb="Rewind"
            onAct={rewind}
          >
            {undone ? "Return here" : "Rewind here"}
          </ConfirmButton>
        )}
        {hasSnapshot && (
          <Button small quiet onAct={(key) => openFork(info.id, key, turn)}>
            Fork here
          </Button>
        )}
      </div>
    </>
  );
}

/** It uses the model that has been picked below, if any. */
function RetryButton(): VNode {
  const { info, reload } = useSession();
  const model = useDraftModel(info.id);
  const retry = (key: string): Promise<void> =>
    post("/v1/sessions/{session}/retry", { path: { session: info.id }, body: { model }, key }).then(reload);
  return (
    <Button small onAct={retry}>
      {model && model !== info.model ? `Retry with ${model}` : "Retry"}
    </Button>
  );
}
