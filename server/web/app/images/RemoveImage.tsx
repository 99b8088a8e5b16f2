import type { VNode } from "preact";

import { type Api, get, remove, useResource } from "../api";
import { href, navigate } from "../shell";
import { ConfirmButton, counted, Loaded, notify } from "../ui";
import type { Entry } from "./entries";

/** What holds on to the image, and what becomes of each. */
function consequences({ sessions, vms, snapshots, automations, pool }: Api["ImageUses"], entry: Entry): string[] {
  const lines = [
    sessions > 0 && `${counted(sessions, "session")} with a VM of it will go on.`,
    vms > 0 && `${counted(vms, "leased VM")} of it will go on.`,
    snapshots > 0 && `${counted(snapshots, "snapshot")} of its VMs will stay.`,
    pool > 0 && `Its pool of ${counted(pool, "warm VM")} will be empty.`,
    automations.length > 0 && `These automations start from it, and will fail: ${automations.join(", ")}.`,
    entry.schedule?.is_configured && "config.toml schedules it, so it will be built again at once.",
    entry.schedule?.is_configured === false && "Its schedule is removed too.",
  ];
  return lines.filter((line) => typeof line === "string");
}

function Uses({ entry }: { entry: Entry }): VNode {
  const load = (): Promise<Api["ImageUses"]> => get("/v1/images/{image}/uses", { path: { image: entry.name } });
  const uses = useResource(load, [entry.name], ["vms", "settings"]);
  return (
    <>
      <p>
        This deletes its {counted(entry.image?.generations.length ?? 0, "generation")} and the logs. No session or VM
        can start from it afterwards. The repository’s secrets stay.
      </p>
      <Loaded resource={uses}>
        {(value) => {
          const lines = consequences(value, entry);
          return (
            <ul class="image-uses">
              {(lines.length > 0 ? lines : ["Nothing uses it now."]).map((line) => (
                <li key={line}>{line}</li>
              ))}
            </ul>
          );
        }}
      </Loaded>
    </>
  );
}

export function RemoveImage({ entry }: { entry: Entry }): VNode {
  const removeIt = async (): Promise<void> => {
    await remove("/v1/images/{image}", { path: { image: entry.name } });
    notify(`Removed ${entry.name}.`);
    navigate(href("images"), { replace: true });
  };
  return (
    <ConfirmButton
      danger
      question={`Remove ${entry.name}?`}
      detail={<Uses entry={entry} />}
      verb="Remove"
      onAct={removeIt}
    >
      Remove
    </ConfirmButton>
  );
}
