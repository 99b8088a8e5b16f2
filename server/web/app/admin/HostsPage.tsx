/** The hosts of a fleet, or the single host, with how full each is. */

import "./admin.css";

import type { VNode } from "preact";

import { all, type Api, post, remove, useResource } from "../api";
import { href } from "../shell";
import {
  Badge,
  Button,
  bytes,
  type Column,
  ConfirmButton,
  counted,
  Heading,
  Loaded,
  notify,
  Table,
  Time,
  type Tone,
} from "../ui";

type Host = Api["HostInfo"];

const STATES: Record<Host["state"], { label: string; tone: Tone }> = {
  ready: { label: "Ready", tone: "good" },
  draining: { label: "Draining", tone: "busy" },
  stopped: { label: "Stopped", tone: "plain" },
  lost: { label: "Lost", tone: "bad" },
};

export function HostsPage(): VNode {
  const hosts = useResource((signal) => all("/v1/hosts", { signal }), [], ["hosts", "vms", "images", "settings"]);
  const every = hosts.value ?? [];
  const isFleet = every.some(({ id }) => id);
  const ready = every.filter(({ state, engine }) => state === "ready" && engine);
  const room = ready.reduce((sum, { vms, max_vms }) => sum + Math.max(0, max_vms - vms), 0);

  const columns: (Column<Host> | false)[] = [
    { name: "Host", kind: "text", cell: (host) => <Name host={host} /> },
    { name: "State", cell: (host) => <State host={host} /> },
    { name: "VMs", cell: (host) => <Load host={host} /> },
    { name: "Machine", cell: (host) => <Machine host={host} /> },
    { name: "Images ready", kind: "text", cell: ({ images }) => imagesOf(images) },
    isFleet && {
      name: "Actions",
      kind: "actions",
      cell: (host) => host.id && <Actions id={host.id} host={host} isLast={ready.every(({ id }) => id === host.id)} />,
    },
  ];
  const extent = isFleet ? `A fleet of ${counted(every.length, "host")}` : "A single host, in no fleet";
  return (
    <>
      <Heading title="Hosts" facts={hosts.value && `${extent}, with room for ${counted(room, "more VM")}.`} />
      <Loaded resource={hosts}>
        {(rows) => <Table label="Hosts" rows={rows} rowKey={({ id }) => id ?? ""} columns={columns} />}
      </Loaded>
    </>
  );
}

function imagesOf(images: string[]): string {
  if (images.length > 4) return `${images.slice(0, 3).join(", ")} and ${images.length - 3} more`;
  return images.join(", ") || "None";
}

function Name({ host: { id, name, address, version } }: { host: Host }): VNode {
  return (
    <>
      <a href={href("vms", "", { q: id ?? undefined })} title="Its VMs">
        {name}
      </a>
      <small>{[id, address, `rewarm ${version}`].filter(Boolean).join(" · ")}</small>
    </>
  );
}

function State({ host: { state, seen } }: { host: Host }): VNode {
  return (
    <>
      <Badge tone={STATES[state].tone}>{STATES[state].label}</Badge>
      {(state === "lost" || state === "stopped") && (
        <small>
          seen <Time at={seen} />
        </small>
      )}
    </>
  );
}

function Load({ host: { state, vms, max_vms, warm } }: { host: Host }): VNode {
  // The last report of a host that has gone says nothing of the present.
  if (state === "lost" || state === "stopped") return <span class="muted">None</span>;
  return (
    <>
      {vms} of {max_vms}
      {warm.length > 0 && <span class="muted">, and {warm.length} warm</span>}
      <progress class="admin-load" aria-label="How full it is" value={vms} max={Math.max(1, max_vms)} />
    </>
  );
}

function Machine({ host: { engine, cpus, memory_bytes } }: { host: Host }): VNode {
  return (
    <>
      {cpus > 0 && `${counted(cpus, "CPU")}, ${bytes(memory_bytes)}`}
      {engine ? (
        <small>{engine === "kvm" ? "KVM" : "QEMU, which emulates"}</small>
      ) : (
        <small>
          <Badge tone="bad">Cannot run VMs</Badge>
        </small>
      )}
    </>
  );
}

/** `isLast` says that no other host takes work. */
function Actions({ id, host: { name, state }, isLast }: { id: string; host: Host; isLast: boolean }): VNode {
  const path = { host: id };
  const drain = async (): Promise<void> => {
    const { sessions, moved, paused } = await post("/v1/hosts/{host}/drain", { path, body: {} });
    const outcome = `${counted(sessions.length, "session")} handed over, ${counted(moved.length, "VM")} moved, ${paused.length} left paused`;
    notify(`Drained ${name}: ${outcome}.`);
  };
  const isGone = state === "lost" || state === "stopped";
  const destination = isLast
    ? "No other host takes work, so its sessions and VMs are paused, and nothing new can start."
    : "Its sessions and VMs move to other hosts.";
  return (
    <>
      {state === "draining" && (
        <Button
          small
          aria-label={`Take work on ${name}`}
          onAct={() => post("/v1/hosts/{host}/drain", { path, body: { undo: true } })}
        >
          Take work
        </Button>
      )}
      {/* It stays while the host drains, since its dialog waits for the result. It also repeats a drain that failed. */}
      {!isGone && (
        <ConfirmButton
          small
          aria-label={`Drain ${name}`}
          question={`Drain ${name}?`}
          detail={`${destination} It takes no work until you let it, or its daemon restarts.`}
          verb="Drain it"
          onAct={drain}
        >
          Drain
        </ConfirmButton>
      )}
      {isGone && (
        <ConfirmButton
          small
          danger
          aria-label={`Forget ${name}`}
          question={`Forget ${name}?`}
          detail="Any VM that only this host had is lost with it."
          verb="Forget it"
          onAct={() => remove("/v1/hosts/{host}", { path })}
        >
          Forget
        </ConfirmButton>
      )}
    </>
  );
}
