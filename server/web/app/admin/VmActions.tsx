import type { VNode } from "preact";

import { type Api, post, remove } from "../api";
import { Button, ConfirmButton, notify } from "../ui";

const LOSSES: Record<Api["HolderKind"], string> = {
  lease: "Its processes end, and its files are deleted. Its snapshots and forks stay.",
  sandbox: "Its processes end, and its files are deleted. The program that uses it loses it.",
  session:
    "All that has happened in it since the session's last turn is lost. The session gets a new VM from that turn's snapshot.",
  run: "Its command fails.",
};

/** Pause, resume and end, as far as each can work. */
export function VmActions({ vm: { id, state, holder } }: { vm: Api["VmInfo"] }): VNode {
  const path = { vm: id };
  const kind = holder?.kind ?? "lease";
  const end = async (): Promise<void> => {
    await remove("/v1/vms/{vm}", { path });
    notify(`Ended ${id}.`);
  };
  const resume = state === "paused" ? "Resume" : "Boot";
  return (
    <>
      {state === "running" && kind !== "run" && (
        <Button small aria-label={`Pause ${id}`} onAct={() => post("/v1/vms/{vm}/pause", { path })}>
          Pause
        </Button>
      )}
      {state !== "running" && kind !== "run" && (
        <Button small aria-label={`${resume} ${id}`} onAct={() => post("/v1/vms/{vm}/resume", { path, body: {} })}>
          {resume}
        </Button>
      )}
      <ConfirmButton
        small
        danger
        aria-label={`End ${id}`}
        question={`End ${id}?`}
        detail={LOSSES[kind]}
        verb="End it"
        onAct={end}
      >
        End
      </ConfirmButton>
    </>
  );
}
