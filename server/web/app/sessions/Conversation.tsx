/** A session's transcript, its queue, and the box for its next prompt. */

import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { post } from "../api";
import { useMe } from "../shell";
import { Badge, Button, Problem, Store } from "../ui";
import { Composer } from "./composer/Composer";
import { usePromptDraft } from "./composer/draft";
import { ModelPicker } from "./composer/ModelPicker";
import { takesPrompts, useSession } from "./context";
import { maySteer, Queue } from "./Queue";
import type { Following } from "./transcript/following";
import type { Timeline } from "./transcript/timeline";
import { Transcript } from "./transcript/Transcript";

function NextPrompt({ timeline, onSent }: { timeline: Timeline; onSent: () => void }): VNode {
  const me = useMe();
  const { info, reload } = useSession();
  const draft = usePromptDraft(info.id);
  const path = { session: info.id };
  const model = draft.model ?? info.model ?? undefined;
  const isWorking = info.state === "working";

  const send = async (key: string, { steer }: { steer: boolean }): Promise<void> => {
    await draft.send(async (content) => {
      await post("/v1/sessions/{session}/prompts", { path, body: { ...content, model, steer }, key });
    });
    onSent();
    // The picked model is now the session's own.
    void reload().then(() => draft.model && draft.change({ model: undefined }));
  };
  const cancel = (
    <Button aria-label="Cancel turn" onAct={() => post("/v1/sessions/{session}/cancel", { path }).then(reload)}>
      <span>
        Cancel<span class="wide"> turn</span>
      </span>
    </Button>
  );
  return (
    <Composer
      draft={draft}
      label="Add to the conversation"
      verb={isWorking ? "Queue" : "Send"}
      onSend={send}
      takesPictures={!info.agent}
      maySteer={maySteer(timeline.running, me, model)}
      buttons={isWorking && cancel}
    >
      {!info.agent && (
        <ModelPicker value={model} others={[info.model]} onChange={(picked) => draft.change({ model: picked })} />
      )}
    </Composer>
  );
}

export function Conversation({ following: { timeline, isReconnecting, error } }: { following: Following }): VNode {
  const { info } = useSession();
  const [followsEnd] = useState(() => new Store(true));
  return (
    <div class="conversation">
      <Transcript timeline={timeline} followsEnd={followsEnd} />
      <div class="conversation-foot">
        <div role="status">{isReconnecting && <Badge tone="bad">Reconnecting…</Badge>}</div>
        <Problem error={error}>
          <Button small onAct={() => location.reload()}>
            Reload
          </Button>
        </Problem>
        <Queue timeline={timeline} />
        {takesPrompts(info) && <NextPrompt timeline={timeline} onSent={() => followsEnd.set(true)} />}
      </div>
    </div>
  );
}
