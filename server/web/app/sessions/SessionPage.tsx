/** One session: its conversation, and the workbench beside it. */

import "./session.css";

import type { VNode } from "preact";
import { useRef } from "preact/hooks";

import { get, hasCode, useResource } from "../api";
import { href } from "../shell";
import { Heading, Loaded } from "../ui";
import { Workbench } from "../workbench/workbench";
import { addToDraft } from "./composer/draft";
import { type OpenSession, SessionContext } from "./context";
import { Conversation } from "./Conversation";
import { useMarkingRead } from "./notifications";
import { SessionHeading } from "./SessionHeading";
import { useFollowing } from "./transcript/following";

function Session({ session }: { session: OpenSession }): VNode {
  const following = useFollowing(session.info);
  const page = useRef<HTMLDivElement>(null);
  const addComment = (text: string): void => {
    addToDraft(session.info.id, text);
    page.current?.querySelector<HTMLElement>(".composer textarea")?.focus();
  };
  return (
    <SessionContext.Provider value={session}>
      <div ref={page} class="fills session">
        <SessionHeading present={following.present} />
        <Workbench session={session.info} onPrompt={addComment} conversation={<Conversation following={following} />} />
      </div>
    </SessionContext.Provider>
  );
}

export function SessionPage({ id }: { id: string }): VNode {
  const load = async (signal: AbortSignal): Promise<Omit<OpenSession, "reload">> => {
    const options = { path: { session: id }, signal };
    const [info, access] = await Promise.all([
      get("/v1/sessions/{session}", options),
      get("/v1/sessions/{session}/sharing", options),
    ]);
    return { info, access };
  };
  const session = useResource(load, [id], [`session:${id}`]);
  useMarkingRead(id, session.value?.info);

  if (hasCode(session.error, "unknown_session")) {
    return (
      <>
        <Heading title="No such session" />
        <p>
          It was removed, or it is private and not yours. <a href={href("sessions")}>Go to the sessions</a>.
        </p>
      </>
    );
  }
  return <Loaded resource={session}>{(value) => <Session session={{ ...value, reload: session.reload }} />}</Loaded>;
}
