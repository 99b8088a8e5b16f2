import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { post } from "../api";
import { useMe } from "../shell";
import { Button, FormDialog, TextField } from "../ui";
import { sourceOf } from "./entries";
import type { ActionProps } from "./ImageActions";

function BranchDialog({ entry, onChange, onClose }: ActionProps & { onClose: () => void }): VNode {
  const { name, source, reference, schedule } = entry;
  const [branch, setBranch] = useState(reference ?? "");
  const build = async (key: string): Promise<void> => {
    const body = { source: sourceOf(source), name, reference: branch.trim() || null };
    // Scheduling fetches the branch first, so a misspelt one is refused here and is not kept.
    if (schedule) await post("/v1/schedules", { body: { ...body, every: schedule.every } });
    await post("/v1/running-builds", { body, key });
    await onChange();
  };
  return (
    <FormDialog title={`Build ${name} from another branch`} verb="Build" onSubmit={build} onClose={onClose}>
      <TextField
        label="Branch"
        placeholder="The default one"
        hint="A tag or a commit works too. It is built with an admin’s rights, and new sessions start from it once that has succeeded."
        code
        value={branch}
        onChange={setBranch}
      />
    </FormDialog>
  );
}

/** What the latest generation was built from. */
export function Branch({ entry, onChange }: ActionProps): VNode {
  const [isOpen, setOpen] = useState(false);
  const isChangeable = useMe().admin && entry.image && !entry.running && !entry.schedule?.is_configured;
  return (
    <div class="actions">
      <span>{entry.reference ?? "The default one"}</span>
      {isChangeable && (
        <Button small aria-label="Change the branch" onAct={() => setOpen(true)}>
          Change
        </Button>
      )}
      {isOpen && <BranchDialog entry={entry} onChange={onChange} onClose={() => setOpen(false)} />}
    </div>
  );
}
