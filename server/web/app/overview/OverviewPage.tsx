import "./overview.css";

import type { VNode } from "preact";
import { useRef } from "preact/hooks";

import { type Api, get, useResource } from "../api";
import { Badge, type Column, Heading, Loaded, Section, Table, Time } from "../ui";
import { CostCard, MergedCard, PoolCard, RestoresCard, SessionsCard, StoreCard } from "./figures";
import { money } from "./money";

const MODEL_COLUMNS: Column<Api["ModelSpending"]>[] = [
  { name: "Model", kind: "text", cell: ({ model }) => model },
  { name: "Tokens", kind: "number", cell: ({ tokens }) => tokens.toLocaleString("en") },
  {
    name: "Cost",
    kind: "number",
    cell: ({ cost }) => (cost ? money(cost.amount, cost.currency) : <Badge tone="busy">No prices</Badge>),
  },
];

/** After a load, the page rests for this many times as long as that took. Each reply of a model is news for it. */
const REST_FACTOR = 10;
const LONGEST_REST_MS = 10_000;

export function OverviewPage(): VNode {
  const restsUntilMs = useRef(0);
  const load = async (signal: AbortSignal): Promise<Api["Overview"]> => {
    await new Promise((resolve) => setTimeout(resolve, restsUntilMs.current - performance.now()));
    const startMs = performance.now();
    const overview = await get("/v1/overview", { signal });
    restsUntilMs.current = performance.now() + Math.min(REST_FACTOR * (performance.now() - startMs), LONGEST_REST_MS);
    return overview;
  };
  const figures = useResource(load, [], ["costs", "sessions", "images", "vms", "settings"]);
  const measure = async (): Promise<void> => {
    await get("/v1/overview", { query: { measure: true } });
    restsUntilMs.current = 0;
    await figures.reload();
  };
  const age = figures.value && (
    <>
      Read <Time at={figures.value.time} />
    </>
  );
  return (
    <>
      <Heading title="Overview" intro="What sessions come to, and how fast this host is.">
        <small>{age}</small>
      </Heading>
      <Loaded resource={figures}>
        {(overview) => (
          <>
            <div class="figure-cards">
              <CostCard overview={overview} />
              <SessionsCard overview={overview} />
              <MergedCard overview={overview} />
              <RestoresCard overview={overview} />
              <PoolCard overview={overview} />
              <StoreCard overview={overview} onMeasure={measure} />
            </div>
            {overview.models.length > 0 && <Models overview={overview} />}
          </>
        )}
      </Loaded>
    </>
  );
}

function Models({ overview: { models, days } }: { overview: Api["Overview"] }): VNode {
  return (
    <Section title={`Models, in ${days.length} days`}>
      <Table
        label="Models"
        columns={MODEL_COLUMNS}
        rows={models}
        rowKey={({ model, cost }) => `${model} ${cost?.currency}`}
      />
      {models.some(({ cost }) => !cost) && (
        <div class="muted">
          A model's cost is counted from when it has <code>prices</code> in the settings.
        </div>
      )}
    </Section>
  );
}
