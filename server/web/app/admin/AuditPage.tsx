/** The audit log, newest first. */

import "./admin.css";

import type { VNode } from "preact";
import { useId } from "preact/hooks";

import { all, type Api, get, useList, useResource } from "../api";
import { useQuery } from "../shell";
import { Badge, Checkbox, type Column, Empty, Heading, Loaded, Select, ShowMore, Table } from "../ui";
import { SearchField } from "./search";

/** The status of a request whose client left before the answer. */
const CLIENT_LEFT = 499;
const WEBSOCKET_OPENED = 101;
const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

type Entry = Api["Audited"];

export function AuditPage(): VNode {
  const dayId = useId();
  const [search, setSearch] = useQuery("q");
  const [user, setUser] = useQuery("user");
  const [failed, setFailed] = useQuery("failed");
  const [day, setDay] = useQuery("day");
  const filter = { search, user, failed: Boolean(failed), before: endOf(day) };
  const entries = useList(
    "entries",
    (paging, signal) => get("/v1/audit", { query: { ...paging, ...filter }, signal }),
    [search, user, failed, day],
    ["audit"],
  );
  // Someone who has left is no user any more, and is still in the log.
  const users = useResource((signal) => all("/v1/users", { signal }), [], ["tokens"]);
  const names = [...(users.value ?? []), ...(entries.value ?? []), { user }].flatMap((each) => each.user || []);

  const list = (rows: Entry[]): VNode => {
    if (rows.length === 0)
      return <Empty title={search || user || failed || day ? "No entry matches" : "Nothing is logged yet"} />;
    return (
      <div>
        <Table label="Audit log" rows={rows} rowKey={(row) => `${row.time} ${row.path}`} columns={COLUMNS} />
        <ShowMore list={entries} />
      </div>
    );
  };
  return (
    <>
      <Heading title="Audit log" intro="Each request that changed something, opened a stream or was forbidden." />
      <div class="actions admin-filters">
        <SearchField placeholder="Path, id or address" value={search} onChange={setSearch} />
        <Select
          label="Person"
          hideLabel
          value={user}
          onChange={setUser}
          choices={[{ value: "", label: "Anyone" }, ...[...new Set(names)].sort()]}
        />
        <label for={dayId}>Up to</label>
        <input id={dayId} type="date" value={day} onChange={({ currentTarget }) => setDay(currentTarget.value)} />
        <Checkbox label="Only failures" value={Boolean(failed)} onChange={(isOn) => setFailed(isOn ? "yes" : "")} />
      </div>
      <Loaded resource={entries}>{list}</Loaded>
    </>
  );
}

/** When `day` ends in this browser's time zone. While a year is being typed, it is out of the API's range. */
function endOf(day: string): string | undefined {
  const end = new Date(`${day}T24:00`);
  return end.getTime() > 0 && end.getFullYear() < 9999 ? end.toISOString() : undefined;
}

const COLUMNS: Column<Entry>[] = [
  { name: "Time", cell: ({ time }) => <time dateTime={time}>{TIME.format(new Date(time))}</time> },
  {
    name: "Request",
    kind: "text",
    cell: ({ method, path, objects }) => (
      <>
        <code>
          {method} {path}
        </code>
        {objects.length > 0 && <small>{objects.join(", ")}</small>}
      </>
    ),
  },
  {
    name: "Who",
    cell: ({ user, token }) => (
      <>
        {user ?? (token ? "An admin" : "The host's operator")}
        <small>{token}</small>
      </>
    ),
  },
  { name: "From", cell: ({ address }) => address },
  { name: "Result", cell: ({ status }) => <Result status={status} /> },
];

function Result({ status }: { status: number }): VNode {
  if (status === CLIENT_LEFT) return <Badge tone="busy">Client left</Badge>;
  if (status === WEBSOCKET_OPENED) return <Badge>Opened</Badge>;
  if (status < 400) return <Badge tone="good">Done</Badge>;
  return <Badge tone="bad">{status === 403 ? "Forbidden" : `Failed, ${status}`}</Badge>;
}
