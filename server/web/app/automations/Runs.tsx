import type { VNode } from "preact";

import { type Api, get, post, useList } from "../api";
import { href, useQuery } from "../shell";
import { Button, type Column, Empty, Loaded, notify, Select, ShowMore, Table, Time } from "../ui";
import { Cause } from "./Cause";
import { RUN_STATES, StateBadge, stateChoices, stateNamed } from "./states";

type Run = Api["RunInfo"];

export function Runs({ automations }: { automations: Api["AutomationInfo"][] }): VNode {
  const [automation, setAutomation] = useQuery("automation");
  const [stateName, setStateName] = useQuery("state");
  const state = stateNamed(stateName, RUN_STATES);
  const runs = useList(
    "runs",
    (paging, signal) => get("/v1/automation-runs", { query: { ...paging, automation, state }, signal }),
    [automation, state],
    ["automations"],
  );

  const retry = async (run: Run): Promise<void> => {
    await post("/v1/automation-runs/{run}/retry", { path: { run: run.id } }).finally(runs.reload);
    notify(`A new run of ${run.automation} is queued.`);
  };
  const actionsOf = (run: Run): VNode | false => {
    if (run.state === "waiting" && run.session) {
      return (
        <a class="button small" href={href("sessions", run.session)}>
          Answer
        </a>
      );
    }
    if (run.retried_as) return <small>Retried</small>;
    const canWork = automations.some(({ name, can_run }) => name === run.automation && can_run);
    return (
      run.can_retry &&
      canWork && (
        <Button small onAct={() => retry(run)}>
          Retry
        </Button>
      )
    );
  };
  const columns: Column<Run>[] = [
    { name: "Run", kind: "text", cell: (run) => <Title run={run} /> },
    { name: "Automation", cell: (run) => run.automation },
    { name: "State", cell: (run) => <StateBadge look={RUN_STATES[run.state]} /> },
    { name: "Events", kind: "number", cell: (run) => run.occurrences.toLocaleString("en") },
    { name: "Began", cell: (run) => <Time at={run.created} /> },
    { name: "Actions", kind: "actions", cell: actionsOf },
  ];
  const names = new Set([...automations.map(({ name }) => name), automation].filter(Boolean));
  const none =
    automation || state ? (
      <Empty title="No such runs" />
    ) : (
      <Empty title="No runs yet">They appear here when a trigger fires.</Empty>
    );

  return (
    <>
      <div class="actions automation-filters">
        <Select
          label="Automation"
          hideLabel
          choices={[{ value: "", label: "Any automation" }, ...names]}
          value={automation}
          onChange={setAutomation}
        />
        <Select
          label="State"
          hideLabel
          choices={stateChoices(RUN_STATES)}
          value={state ?? ""}
          onChange={setStateName}
        />
      </div>
      <Loaded resource={runs}>
        {(rows) =>
          rows.length > 0 ? <Table label="Runs" columns={columns} rows={rows} rowKey={({ id }) => id} /> : none
        }
      </Loaded>
      <ShowMore list={runs} />
    </>
  );
}

function Title({ run: { title, session, error, question } }: { run: Run }): VNode {
  return (
    <>
      {session ? <a href={href("sessions", session)}>{title}</a> : title}
      {question && <small class="automation-remark">It asks: {question}</small>}
      {error && (
        <small class="automation-remark">
          <Cause text={error} />
        </small>
      )}
    </>
  );
}
