import "./overview.css";

import type { VNode } from "preact";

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

export function OverviewPage(): VNode {
  const figures = useResource(
    (signal) => get("/v1/overview", { signal }),
    [],
    ["costs", "sessions", "images", "vms", "settings"],
  );
  const measure = async (): Promise<void> => {
    await get("/v1/overview", { query: { measure: true } });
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
        <p class="muted">
          A model's cost is counted from when it has <code>prices</code> in the settings.
        </p>
      )}
    </Section>
  );
}
