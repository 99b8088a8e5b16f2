/** VS Code in the session's VM. It gets a browser tab of its own, since a frame may be denied the storage that it needs. */

import type { VNode } from "preact";

import { hasCode, post, useResource } from "../api";
import { Button, Empty, Message, OutwardLink, Problem } from "../ui";
import { NoVm, rethrowForTab, type TabProps, useWhileShown } from "./tab";

export function EditorTab({ session, isShown }: TabProps): VNode {
  // A rewind takes the VM back to before the editor was started.
  const machine = useWhileShown(`${session.vm} ${session.before_rewind}`, isShown);
  return session.vm ? <Editor key={machine} id={session.id} /> : <NoVm session={session} />;
}

function Editor({ id }: { id: string }): VNode {
  const start = (signal: AbortSignal) =>
    post("/v1/sessions/{session}/editor", { path: { session: id }, signal }).catch(rethrowForTab);
  const { value, error, reload } = useResource(start, [id], []);
  if (hasCode(error, "not_found")) {
    return (
      <Empty title="VS Code is not available">
        <Message text="This image has no `code-server`. Install it in the `setup` of the repository's recipe." />
      </Empty>
    );
  } else if (error) {
    return (
      <Problem error={error}>
        <Button small onAct={reload}>
          Try again
        </Button>
      </Problem>
    );
  }
  return (
    <Empty title={value ? "VS Code is running in the VM" : "Starting VS Code…"}>
      {value && (
        <OutwardLink href={value.url} class="button primary">
          Open VS Code
        </OutwardLink>
      )}
    </Empty>
  );
}
