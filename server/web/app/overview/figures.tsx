/** The overview's cards. Each says what time its figure covers. */

import type { ComponentChildren, VNode } from "preact";

import type { Api } from "../api";
import { Button, bytes, counted, duration, share, Time } from "../ui";
import { Bars, Columns } from "./charts";
import { money } from "./money";

interface Props {
  overview: Api["Overview"];
}

interface CardProps {
  title: string;
  figure: string;
  remark: ComponentChildren;
  children: ComponentChildren;
}

const UNKNOWN = "–";

function Card({ title, figure, remark, children }: CardProps): VNode {
  return (
    <section class="card padded figure-card" aria-label={title}>
      <h2>{title}</h2>
      <div class="figure">{figure}</div>
      <p class="muted">{remark}</p>
      {children}
    </section>
  );
}

type Measure = "cost" | "sessions" | "merged";

function total(days: Api["Day"][], measure: Measure): number {
  return days.reduce((sum, day) => sum + day[measure], 0);
}

function Days({
  days,
  measure,
  format,
}: {
  days: Api["Day"][];
  measure: Measure;
  format: (value: number) => string;
}): VNode {
  const marks = days.map((day) => ({ label: `${day.date}: ${format(day[measure])}`, value: day[measure] }));
  return <Columns marks={marks} format={format} ends={[days[0]?.date ?? "", "today (UTC)"]} />;
}

export function CostCard({ overview: { days, models, currency } }: Props): VNode {
  const format = (amount: number): string => money(amount, currency);
  const unpriced = models.filter(({ cost }) => !cost).map(({ model }) => model);
  const hasOtherUnits = models.some(({ cost }) => cost && cost.currency !== currency);
  const isUnknown = models.length > 0 && unpriced.length === models.length;
  const remarks = [
    !isUnknown && `In ${days.length} days, ${format(days.at(-1)?.cost ?? 0)} of it today.`,
    unpriced.length > 0 && `Not counted, for lack of prices: ${unpriced.join(", ")}.`,
    hasOtherUnits && "What was spent in another currency is listed below.",
  ];
  return (
    <Card
      title="Model cost"
      figure={isUnknown ? "No prices" : format(total(days, "cost"))}
      remark={remarks.filter(Boolean).join(" ")}
    >
      <Days days={days} measure="cost" format={format} />
    </Card>
  );
}

export function SessionsCard({ overview: { days } }: Props): VNode {
  const figure = total(days, "sessions").toLocaleString("en");
  return (
    <Card title="Sessions" figure={figure} remark={`Begun in ${days.length} days, removed ones too.`}>
      <Days days={days} measure="sessions" format={(count) => counted(count, "session")} />
    </Card>
  );
}

export function MergedCard({ overview: { days } }: Props): VNode {
  const figure = total(days, "merged").toLocaleString("en");
  return (
    <Card title="Merged" figure={figure} remark={`Sessions' pull requests, merged in ${days.length} days.`}>
      <Days days={days} measure="merged" format={(count) => counted(count, "pull request")} />
    </Card>
  );
}

export function RestoresCard({ overview: { restores_ms: restores } }: Props): VNode {
  const sorted = restores.toSorted((left, right) => left - right);
  const percentile = (rank: number): string => {
    const value = sorted[Math.ceil(rank * sorted.length) - 1];
    return value === undefined ? UNKNOWN : duration(value);
  };
  const remark =
    sorted.length > 0
      ? `Median of this host's last ${counted(sorted.length, "restore")}. The 90th percentile is ${percentile(0.9)}.`
      : "This host has restored nothing since its daemon started.";
  const marks = restores.map((value) => ({ label: duration(value), value }));
  return (
    <Card title="Restore latency" figure={percentile(0.5)} remark={remark}>
      <Columns marks={marks} format={duration} ends={["older", "latest"]} />
    </Card>
  );
}

export function PoolCard({ overview: { pool_hits: hits, pool_misses: misses, started } }: Props): VNode {
  const remark = (
    <>
      Leases that found a warm VM, since this host's daemon started <Time at={started} />.
    </>
  );
  const marks = [
    { label: "Warm", value: hits },
    { label: "Restored", value: misses },
  ];
  return (
    <Card title="Pool hits" figure={share(hits, hits + misses)} remark={remark}>
      <Bars marks={marks} format={(count) => count.toLocaleString("en")} />
    </Card>
  );
}

export function StoreCard({ overview, onMeasure }: Props & { onMeasure: () => Promise<void> }): VNode {
  const { unshared_bytes: unshared, unique_bytes: unique, used_bytes: used, stored_bytes: stored } = overview;
  const remark = (
    <>
      {unshared > 0 ? "What sharing and compressing blocks save." : "No image, snapshot or VM is stored."} Measured{" "}
      <Time at={overview.measured} />.
    </>
  );
  const marks = [
    { label: "Each by itself", value: unshared },
    { label: "Distinct blocks", value: unique },
    { label: "Compressed", value: used },
  ];
  return (
    <Card
      title="Deduplication"
      figure={unshared > 0 && used > 0 ? `${(unshared / used).toFixed(1)}×` : UNKNOWN}
      remark={remark}
    >
      <Bars marks={marks} format={bytes} />
      <div class="actions">
        <small class="grows">The whole store takes {bytes(stored)}.</small>
        <Button small onAct={onMeasure}>
          Measure now
        </Button>
      </div>
    </Card>
  );
}
