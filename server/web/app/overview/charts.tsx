/** Small charts, drawn with boxes. */

import type { VNode } from "preact";

export interface Mark {
  label: string;
  value: number;
}

interface ColumnsProps {
  marks: Mark[];
  /** Labels the top of the scale. */
  format: (value: number) => string;
  /** What the first and the last column stand for. */
  ends: [first: string, last: string];
}

/** A screen reader is told of no more columns than this. */
const SPOKEN_MARKS = 14;

function percent(value: number, top: number): string {
  return `${top && (100 * value) / top}%`;
}

export function Columns({ marks, format, ends }: ColumnsProps): VNode {
  const top = Math.max(0, ...marks.map(({ value }) => value));
  const spoken = marks.filter(({ value }) => value > 0).slice(-SPOKEN_MARKS);
  return (
    <div class="chart">
      <small>{top > 0 ? format(top) : "Nothing yet"}</small>
      <div class="chart-columns" role="img" aria-label={spoken.map(({ label }) => label).join("; ") || "Nothing yet"}>
        {marks.map(({ label, value }, index) => (
          <div key={index} title={label}>
            <div style={{ height: percent(value, top) }} />
          </div>
        ))}
      </div>
      <div class="chart-labels">
        <small>{ends[0]}</small>
        <small>{ends[1]}</small>
      </div>
    </div>
  );
}

export function Bars({ marks, format }: Omit<ColumnsProps, "ends">): VNode {
  const top = Math.max(0, ...marks.map(({ value }) => value));
  return (
    <div class="chart">
      {marks.map(({ label, value }) => (
        <div key={label}>
          <div class="chart-labels">
            <small>{label}</small>
            <small>{format(value)}</small>
          </div>
          <div class="chart-track">
            <div style={{ width: percent(value, top) }} />
          </div>
        </div>
      ))}
    </div>
  );
}
