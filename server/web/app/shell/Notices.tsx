import type { VNode } from "preact";

import { Button, classes, Message, useStore } from "../ui";
import { dismiss, type Notice, notices } from "../ui/notices";

function Line({ notice }: { notice: Notice }): VNode {
  const undo = async (key: string): Promise<void> => {
    await notice.undo?.(key);
    dismiss(notice);
  };
  return (
    <div class={classes("notice", notice.isError && "bad")}>
      <p role={notice.isError ? "alert" : undefined}>
        <Message text={notice.text} />
      </p>
      {notice.undo && (
        <Button small onAct={undo}>
          Undo
        </Button>
      )}
      <Button small quiet onAct={() => dismiss(notice)}>
        Dismiss
      </Button>
    </div>
  );
}

/** Errors and notices. They take room below the page, and so never cover a control. */
export function Notices(): VNode {
  return (
    <aside class="notices" aria-label="Notices" aria-live="polite">
      {useStore(notices).map((notice) => (
        <Line key={notice} notice={notice} />
      ))}
    </aside>
  );
}
