/** The automations in the settings, and whether each can work. */

import type { VNode } from "preact";

import { type Api, post } from "../api";
import { Badge, Button, type Column, ConfirmButton, Empty, Table, Time } from "../ui";
import { Cause } from "./Cause";
import { RUN_STATES, StateBadge } from "./states";

type Automation = Api["AutomationInfo"];

export function Automations({
  automations,
  onChange,
}: {
  automations: Automation[];
  onChange: () => Promise<void>;
}): VNode {
  if (automations.length === 0) {
    return (
      <div class="card">
        <Empty title="No automations yet">
          Each is an <code>[automations.NAME]</code> in the settings, with a trigger, an image and a prompt.
        </Empty>
      </div>
    );
  }
  const columns: Column<Automation>[] = [
    { name: "Automation", kind: "text", cell: (automation) => <Name automation={automation} /> },
    { name: "Trigger", cell: (automation) => <Trigger automation={automation} /> },
    { name: "Latest run", cell: ({ latest_run: run }) => run && <LatestRun run={run} /> },
    {
      name: "Actions",
      kind: "actions",
      cell: (automation) => automation.can_run && <RunNow automation={automation} onChange={onChange} />,
    },
  ];
  return <Table label="Automations" columns={columns} rows={automations} rowKey={({ name }) => name} />;
}

function Name({ automation: { name, image, user, problems } }: { automation: Automation }): VNode {
  return (
    <>
      <strong>{name}</strong>{" "}
      {problems.length > 0 ? <Badge tone="bad">Broken</Badge> : <Badge tone="good">Ready</Badge>}
      <small>
        On {image}, as {user}
      </small>
      {problems.map((problem) => (
        <p key={problem} class="automation-problem">
          <Cause text={problem} />
        </p>
      ))}
    </>
  );
}

function Trigger({ automation: { trigger, path, next } }: { automation: Automation }): VNode {
  return (
    <>
      {trigger}
      {path && <small class="automation-path">{path}</small>}
      {next && (
        <small>
          next <Time at={next} />
        </small>
      )}
    </>
  );
}

function LatestRun({ run }: { run: Api["RunInfo"] }): VNode {
  return (
    <>
      <StateBadge look={RUN_STATES[run.state]} />
      <small>
        <Time at={run.created} />
      </small>
    </>
  );
}

function RunNow({
  automation: { name, latest_run: latest },
  onChange,
}: {
  automation: Automation;
  onChange: () => Promise<void>;
}): VNode {
  const run = async (key: string): Promise<void> => {
    await post("/v1/automations/{name}/runs", { path: { name }, body: {}, key });
    // The button stays busy until the run is shown, and from then on it asks first.
    await onChange();
  };
  const button = { small: true, "aria-label": `Run now: ${name}`, onAct: run };
  if (latest?.state !== "queued" && latest?.state !== "working") return <Button {...button}>Run now</Button>;
  return (
    <ConfirmButton
      {...button}
      question={`Run ${name} again?`}
      detail={`Its latest run is still ${latest.state}. Another one starts a second session.`}
      verb="Start another"
    >
      Run now
    </ConfirmButton>
  );
}
