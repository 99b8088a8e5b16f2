import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { post, remove } from "../api";
import { Button, FormDialog, Select, Time } from "../ui";
import type { ActionProps } from "./ImageActions";
import { DEFAULT_INTERVAL, describeInterval, intervalChoices } from "./intervals";

function ScheduleDialog({ entry, onChange, onClose }: ActionProps & { onClose: () => void }): VNode {
  const current = entry.schedule?.every ?? DEFAULT_INTERVAL;
  const [every, setEvery] = useState(current);
  const save = async (): Promise<void> => {
    const path = { image: entry.name };
    if (every) await post("/v1/images/{image}/schedule", { path, body: { every } });
    else if (entry.schedule) await remove("/v1/schedules/{image}", { path });
    await onChange();
  };
  return (
    <FormDialog title={`Schedule ${entry.name}`} verb="Save" onSubmit={save} onClose={onClose}>
      <Select
        label="Look for new commits"
        hint="A check builds only if something has changed."
        choices={intervalChoices(current)}
        value={every}
        onChange={setEvery}
      />
    </FormDialog>
  );
}

function NextCheck({ entry: { schedule, image, running } }: Pick<ActionProps, "entry">): VNode | null {
  if (!schedule || running) return null;
  if (image?.held) return <>, paused until it is released</>;
  return (
    <>
      , next <Time at={schedule.next} />
    </>
  );
}

export function Schedule({ entry, onChange }: ActionProps): VNode {
  const [isOpen, setOpen] = useState(false);
  const { schedule } = entry;
  return (
    <div class="actions">
      <span>
        {schedule ? describeInterval(schedule.every) : "None"}
        <NextCheck entry={entry} />
      </span>
      {schedule?.is_configured ? (
        <small>Set in config.toml</small>
      ) : (
        <Button small aria-label="Change the schedule" onAct={() => setOpen(true)}>
          Change
        </Button>
      )}
      {isOpen && <ScheduleDialog entry={entry} onChange={onChange} onClose={() => setOpen(false)} />}
    </div>
  );
}
