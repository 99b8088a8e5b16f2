import type { ComponentChildren, VNode } from "preact";

export interface Column<Row> {
  name: string;
  cell: (row: Row) => ComponentChildren;
  /**
   * A `short` column, the default, stays on one line and is cut off at a fixed width. Columns of `text` share the
   * remaining width, and wrap. A `number` is short and aligned right. A column of `actions` shows no name.
   */
  kind?: "short" | "text" | "number" | "actions";
}

interface TableProps<Row> {
  /** Its name, for screen readers. */
  label: string;
  columns: readonly (Column<Row> | false)[];
  rows: readonly Row[];
  rowKey: (row: Row) => string | number;
}

/** A table that no cell can widen. In a narrow window each row becomes a card. */
export function Table<Row>({ label, columns: given, rows, rowKey }: TableProps<Row>): VNode {
  const columns = given.filter((column) => column !== false);
  const textWidth = `${100 / columns.filter(({ kind }) => kind === "text").length}%`;
  return (
    <div class="card table">
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ name, kind = "short" }) => (
              <th key={name} scope="col" data-kind={kind} style={kind === "text" ? { width: textWidth } : undefined}>
                <span class={kind === "actions" ? "unseen" : undefined}>{name}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={rowKey(row)}>
              {columns.map(({ name, cell, kind = "short" }) => (
                <td key={name} data-kind={kind} data-name={name}>
                  <div>{cell(row)}</div>
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
