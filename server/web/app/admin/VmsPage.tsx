/** Every VM that the caller may see, and who holds it. */

import "./admin.css";

import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { all, type Api, useResource } from "../api";
import { href, useMe, useQuery } from "../shell";
import {
  Badge,
  Button,
  bytes,
  type Column,
  counted,
  Empty,
  Heading,
  Loaded,
  Section,
  Select,
  Table,
  Time,
  type Tone,
} from "../ui";
import { matches, SearchField } from "./search";
import { VmActions } from "./VmActions";

const ROWS_AT_ONCE = 100;
const STATES: Record<Api["VmState"], { label: string; tone: Tone }> = {
  running: { label: "Running", tone: "good" },
  paused: { label: "Paused", tone: "plain" },
  stopped: { label: "Stopped", tone: "bad" },
};
const PURPOSES: Record<Api["HolderKind"], string> = {
  lease: "Lease",
  session: "Session",
  sandbox: "Sandbox",
  run: "One command",
};

export function VmsPage(): VNode {
  const { admin } = useMe();
  const [search, setSearch] = useQuery("q");
  const [state, setState] = useQuery("state");
  const [shown, setShown] = useState(ROWS_AT_ONCE);
  // A session's new VM looks like an admin's lease for a moment, and only the session's own news tells whose it is.
  const [hasUnowned, setHasUnowned] = useState(false);
  const load = async (signal: AbortSignal): Promise<Api["VmInfo"][]> => {
    const listed = await all("/v1/vms", { signal });
    setHasUnowned(listed.some(({ holder }) => holder?.kind === "lease" && !holder.user));
    return listed;
  };
  const vms = useResource(load, [], hasUnowned ? ["vms", "sessions"] : ["vms"]);
  const hosts = useResource(async (signal) => (admin ? all("/v1/hosts", { signal }) : []), [admin], ["hosts", "vms"]);
  const hostName = (id?: string | null): string => hosts.value?.find((host) => host.id === id)?.name ?? id ?? "";

  const isWanted = ({ id, image, host, holder, state: own }: Api["VmInfo"]): boolean =>
    (!state || state === own) &&
    matches(
      search,
      id,
      image,
      host,
      host && hostName(host),
      holder?.user,
      holder?.title,
      holder?.session,
      holder?.kind,
    );
  const warm = (hosts.value ?? [])
    .flatMap((host) => host.warm.map((vm) => ({ ...vm, host })))
    .filter(({ id, image, host }) => !state && matches(search, id, image, host.id, host.name, "pool"));

  const columns = (rows: Api["VmInfo"][]): (Column<Api["VmInfo"]> | false)[] => [
    { name: "VM", cell: (vm) => <Name vm={vm} /> },
    { name: "Holder", kind: "text", cell: ({ holder }) => holder && <Holder holder={holder} /> },
    { name: "State", cell: (vm) => <State vm={vm} /> },
    { name: "Size", cell: (vm) => `${counted(vm.cpus, "CPU")}, ${bytes(vm.memory_bytes)}` },
    rows.some((vm) => vm.host) && { name: "Host", cell: (vm) => vm.host && hostName(vm.host) },
    { name: "Started", cell: (vm) => <Time at={vm.created} /> },
    { name: "Actions", kind: "actions", cell: (vm) => <VmActions vm={vm} /> },
  ];
  const list = (every: Api["VmInfo"][]): VNode => {
    const rows = every.filter(isWanted).reverse();
    if (every.length === 0) {
      return (
        <Empty title="Nobody holds a VM">
          {admin
            ? "Sessions, leases and sandboxes each get one."
            : "Those that you lease, and your sandboxes, appear here. A session's VM is on its own page."}
        </Empty>
      );
    }
    if (rows.length === 0) return <Empty title="No VM that is held matches" />;
    return (
      <div>
        <Table label="VMs" rows={rows.slice(0, shown)} rowKey={(vm) => vm.id} columns={columns(rows)} />
        {rows.length > shown && (
          <Button class="more" onAct={() => setShown(shown + ROWS_AT_ONCE)}>
            Show more
          </Button>
        )}
      </div>
    );
  };
  return (
    <>
      <Heading title="VMs" intro="A paused VM takes no memory, and its next use resumes it." />
      <div class="actions admin-filters">
        <SearchField placeholder="Holder, image or id" value={search} onChange={setSearch} />
        <Select
          label="State"
          hideLabel
          value={state}
          onChange={setState}
          choices={[
            { value: "", label: "Any state" },
            ...Object.entries(STATES).map(([value, { label }]) => ({ value, label })),
          ]}
        />
      </div>
      <Loaded resource={vms}>{list}</Loaded>
      {warm.length > 0 && (
        <Section title="In the pool">
          <p class="muted">These wait for the next request for their image, and give way when a host needs the room.</p>
          <Table
            label="VMs in the pool"
            rows={warm}
            rowKey={(vm) => vm.id}
            columns={[
              { name: "VM", cell: (vm) => <code>{vm.id}</code> },
              { name: "Image", kind: "text", cell: (vm) => vm.image },
              { name: "Host", cell: (vm) => vm.host.name },
            ]}
          />
        </Section>
      )}
    </>
  );
}

function Name({ vm }: { vm: Api["VmInfo"] }): VNode {
  return (
    <>
      <code>{vm.id}</code>
      <small title={vm.image}>{vm.image}</small>
    </>
  );
}

function Holder({ holder: { kind, user, session, title } }: { holder: Api["VmHolder"] }): VNode {
  if (session) {
    return (
      <>
        <a href={href("sessions", session)}>{title || session}</a>
        <small>{user ? `Session of ${user}` : "Session"}</small>
      </>
    );
  }
  return (
    <>
      {kind === "run" ? "A caller" : (user ?? "An admin")}
      <small>{PURPOSES[kind]}</small>
    </>
  );
}

function State({ vm: { state, deadline, holder } }: { vm: Api["VmInfo"] }): VNode {
  return (
    <>
      <Badge tone={STATES[state].tone}>{STATES[state].label}</Badge>
      {state === "running" && deadline && holder?.kind === "lease" && (
        <small>
          lease ends <Time at={deadline} />
        </small>
      )}
    </>
  );
}
