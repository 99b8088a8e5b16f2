/** The prompts that wait for their turn. */

import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { type Api, hasCode, post } from "../api";
import { useMe } from "../shell";
import { nameOf } from "../shell/me";
import { Badge, Button, counted, FormDialog, notify, TextArea } from "../ui";
import { addToDraft } from "./composer/draft";
import { useSession } from "./context";
import type { Logged, Timeline } from "./transcript/timeline";

const SHOWN_CHARS = 300;
const TOO_LATE = "That prompt is no longer in the queue.";

type Prompt = Logged<"prompt">;

/** A turn has its author's rights and its model, so only a prompt with the same can join it. */
export function maySteer(turn: Prompt | undefined, me: Api["Identity"], model: string | null | undefined): boolean {
  return Boolean(turn?.model) && turn?.user === nameOf(me) && turn.is_admin === me.admin && turn.model === model;
}

export function Queue({ timeline: { queue, running } }: { timeline: Timeline }): VNode {
  const me = useMe();
  const { info, access } = useSession();
  const path = { session: info.id };
  // It is kept here and not in a row, which goes when its turn begins.
  const [edit, setEdit] = useState<{ prompt: number; text: string }>();

  const save = async (): Promise<void> => {
    if (!edit) return;
    try {
      await post("/v1/sessions/{session}/edit", { path, body: edit });
    } catch (error) {
      if (!hasCode(error, "wrong_state")) throw error;
      addToDraft(info.id, edit.text);
      notify(`${TOO_LATE} Your new text is in the box, to send as another.`);
    }
  };
  const explainLateness = (error: unknown): never => {
    throw hasCode(error, "wrong_state") ? new Error(`${TOO_LATE} If its turn has begun, you can cancel that.`) : error;
  };
  const steer = (prompt: number): Promise<unknown> =>
    post("/v1/sessions/{session}/edit", { path, body: { prompt, steer: true } }).catch(explainLateness);
  const withdraw = (prompt: number): Promise<unknown> =>
    post("/v1/sessions/{session}/withdraw", { path, body: { prompt } }).catch(explainLateness);

  const row = (prompt: Prompt): VNode => {
    const { seq, user, text, pictures } = prompt;
    const isOwn = user === nameOf(me);
    const mayEdit = isOwn && (me.admin || !prompt.is_admin);
    const canJoin = running?.user === user && running.model === prompt.model && running.effort === prompt.effort;
    return (
      <li key={seq}>
        {prompt.steer && canJoin ? <Badge tone="busy">Steering</Badge> : <Badge>Queued</Badge>}
        <span class="clipped grows" title={text.slice(0, SHOWN_CHARS)}>
          {user}: {text.slice(0, SHOWN_CHARS)}
          {pictures?.length ? ` (${counted(pictures.length, "picture")})` : ""}
        </span>
        {mayEdit && !prompt.steer && canJoin && maySteer(running, me, prompt.model) && (
          <Button small quiet class="wide" onAct={() => steer(seq)}>
            Steer now
          </Button>
        )}
        {mayEdit && (
          <Button small quiet onAct={() => setEdit({ prompt: seq, text })}>
            Edit
          </Button>
        )}
        {(isOwn || access.may_manage) && (
          <Button small quiet onAct={() => withdraw(seq)}>
            Withdraw
          </Button>
        )}
      </li>
    );
  };
  return (
    <>
      {queue.size > 0 && (
        <ul class="queue" aria-label="Queue" tabIndex={0}>
          {[...queue.values()].map(row)}
        </ul>
      )}
      {edit && (
        <FormDialog title="Edit the prompt" verb="Save" wide onSubmit={save} onClose={() => setEdit(undefined)}>
          <TextArea
            label="Prompt"
            rows={8}
            value={edit.text}
            onChange={(text) => setEdit({ ...edit, text })}
            required
          />
        </FormDialog>
      )}
    </>
  );
}
