import type { VNode } from "preact";
import { useRef } from "preact/hooks";

import { type Api, get, useList } from "../api";
import { useQuery } from "../shell";
import { type Column, Empty, Loaded, Select, ShowMore, Table, Time } from "../ui";
import { Cause } from "./Cause";
import { StateBadge, stateChoices, stateNamed, WEBHOOK_STATES } from "./states";

type Webhook = Api["DeliveryInfo"];

const COLUMNS: Column<Webhook>[] = [
  { name: "Sent to", cell: (webhook) => <Source webhook={webhook} /> },
  { name: "State", cell: ({ state }) => <StateBadge look={WEBHOOK_STATES[state]} /> },
  // The badge says what that start of an outcome does.
  {
    name: "What came of it",
    kind: "text",
    cell: ({ outcome }) => outcome && <Cause text={outcome.replace(/^(ignored|refused): /, "")} />,
  },
  { name: "Received", cell: ({ received }) => <Time at={received} /> },
];

/** A source without the forge's event that may follow it. */
function hookOf(source: string): string {
  return source.split(" ")[0] ?? "";
}

export function Webhooks({ automations }: { automations: Api["AutomationInfo"][] }): VNode {
  const [source, setSource] = useQuery("source");
  const [stateName, setStateName] = useQuery("outcome");
  const state = stateNamed(stateName, WEBHOOK_STATES);
  const webhooks = useList(
    "webhooks",
    (paging, signal) => get("/v1/deliveries", { query: { ...paging, source, state }, signal }),
    [source, state],
    ["automations"],
  );

  // The filter offers each automation's own webhook, and every other that has been listed.
  const sources = useRef(new Set<string>()).current;
  for (const { name, path } of automations) if (path) sources.add(`automations/${name}`);
  for (const webhook of webhooks.value ?? []) sources.add(hookOf(webhook.source));
  if (source) sources.add(source);
  const choices = [{ value: "", label: "Sent anywhere" }, ...[...sources].sort()];
  const none =
    source || state ? (
      <Empty title="No such webhooks" />
    ) : (
      <Empty title="No webhooks yet">Those of forges, Slack and automations appear here, refused ones too.</Empty>
    );

  return (
    <>
      <div class="actions automation-filters">
        <Select label="Sent to" hideLabel choices={choices} value={source} onChange={setSource} />
        <Select
          label="State"
          hideLabel
          choices={stateChoices(WEBHOOK_STATES)}
          value={state ?? ""}
          onChange={setStateName}
        />
      </div>
      <Loaded resource={webhooks}>
        {(rows) =>
          rows.length > 0 ? <Table label="Webhooks" columns={COLUMNS} rows={rows} rowKey={({ id }) => id} /> : none
        }
      </Loaded>
      <ShowMore list={webhooks} />
      <div class="muted">
        Webhooks are listed for 30 days. Of the refused and the repeated ones, each receiver keeps its latest 200.
      </div>
    </>
  );
}

function Source({ webhook: { source, address } }: { webhook: Webhook }): VNode {
  const hook = hookOf(source);
  const event = source.slice(hook.length).trim();
  return (
    <>
      <span title={hook}>{hook}</span>
      {event && <small>{event}</small>}
      {address && <small>from {address}</small>}
    </>
  );
}
