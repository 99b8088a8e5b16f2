/** What a session is, who is there, and what can be done to it as a whole. */

import type { VNode } from "preact";

import { post, remove } from "../api";
import { Cost } from "../overview/Cost";
import { href, navigate } from "../shell";
import { Badge, Button, ConfirmButton, Heading, Menu, notify, OutwardLink, repositoryName } from "../ui";
import { discardDraft } from "./composer/draft";
import { mayRewind, openFork, takesPrompts, useSession } from "./context";
import { NotifyButton } from "./NotifyButton";
import { StatusBadge } from "./StatusBadge";

const MAX_AVATARS = 5;

function Present({ users }: { users: string[] }): VNode {
  const more = users.slice(MAX_AVATARS);
  return (
    <span class="present">
      {users.slice(0, MAX_AVATARS).map((user) => (
        <span key={user} role="img" aria-label={`${user} is here`} title={user}>
          {user.slice(0, 2)}
        </span>
      ))}
      {more.length > 0 && <span title={more.join(", ")}>+{more.length}</span>}
    </span>
  );
}

function Facts(): VNode {
  const { info, access } = useSession();
  const facts = [repositoryName(info.repository), info.agent, access.owner];
  return (
    <>
      <StatusBadge status={info.status} /> {access.shared && <Badge>Shared</Badge>} {facts.filter(Boolean).join(" · ")}
      {info.usage.output_tokens > 0 && " · "}
      <Cost session={info} />
      {info.parent && (
        <>
          {" · "}
          <a href={href("sessions", info.parent)}>its parent</a>
        </>
      )}
      {info.forked_from && (
        <>
          {" · "}
          <a href={href("sessions", info.forked_from)}>its original</a>
        </>
      )}
    </>
  );
}

export function SessionHeading({ present }: { present: string[] }): VNode {
  const session = useSession();
  const { info, access, reload } = session;
  const { id, pull_request, before_rewind } = info;
  const path = { session: id };
  // A child's checkout is its parent's.
  const mayFork =
    !info.parent &&
    Boolean(info.image) &&
    (Boolean(info.vm) || Object.keys(info.snapshots).length + info.saved.length > 0);

  const share = (): Promise<void> =>
    post("/v1/sessions/{session}/sharing", { path, body: { shared: !access.shared } }).then(reload);
  const undoRewind = (): Promise<void> =>
    post("/v1/sessions/{session}/rewind", { path, body: { saved: before_rewind } }).then(reload);
  const close = (): Promise<void> => post("/v1/sessions/{session}/close", { path }).then(reload);
  const removeIt = async (): Promise<void> => {
    await remove("/v1/sessions/{session}", { path });
    discardDraft(id);
    navigate(href("sessions"), { replace: true });
    notify("The session was removed.");
  };
  return (
    <Heading title={info.title} facts={<Facts />}>
      <Present users={present} />
      {pull_request && (
        <OutwardLink class="button primary" href={pull_request.url}>
          <span>
            <span class="wide">Pull request </span>#{pull_request.number}
          </span>
        </OutwardLink>
      )}
      {(mayFork || access.may_manage) && (
        <Menu label="Actions">
          {mayFork && <Button onAct={(key) => openFork(id, key)}>Fork</Button>}
          {access.may_manage && <Button onAct={share}>{access.shared ? "Make private" : "Share"}</Button>}
          {before_rewind && mayRewind(session) && <Button onAct={undoRewind}>Undo rewind</Button>}
          <NotifyButton />
          {access.may_manage && takesPrompts(info) && (
            <ConfirmButton
              question="Close this session?"
              detail="Its VM is given up, and it takes no more prompts. It can still be read and forked."
              verb="Close it"
              onAct={close}
            >
              Close
            </ConfirmButton>
          )}
          {access.may_manage && (
            <ConfirmButton
              danger
              question="Remove this session?"
              detail="Its transcript, its VM, its snapshots and any work that was not pushed are deleted for good. Its branch and its forks stay."
              verb="Remove it"
              onAct={removeIt}
            >
              Remove
            </ConfirmButton>
          )}
        </Menu>
      )}
    </Heading>
  );
}
