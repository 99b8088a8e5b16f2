/** An app that runs in the session's VM, in a frame. */

import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { get, post, useResource } from "../api";
import { Button, Empty, Loaded, OutwardLink, TextField, useAction } from "../ui";
import { milestoneOf, NoVm, rethrowForTab, type TabProps, useWhileShown } from "./tab";

/** The guest's page has an origin of its own, and may not navigate ours. */
const SANDBOX = "allow-scripts allow-same-origin allow-forms allow-modals allow-popups";

/** The port that was last asked for. It has no link if nothing listened there. */
interface Opened {
  port: number;
  url?: string;
  /** Tells one opening from the next, so that the frame loads again. */
  key: string;
}

export function PreviewTab(tab: TabProps): VNode {
  // A link is for one VM.
  const vm = useWhileShown(tab.session.vm, tab.isShown);
  return vm ? <Preview key={vm} {...tab} /> : <NoVm session={tab.session} />;
}

function Preview({ session, isShown }: TabProps): VNode {
  const path = { session: session.id };
  const [typed, setTyped] = useState("");
  const [opened, setOpened] = useState<Opened>();
  const listPorts = async (signal?: AbortSignal): Promise<number[]> =>
    (await get("/v1/sessions/{session}/ports", { path, signal }).catch(rethrowForTab)).ports;
  // An app may have been started in the terminal meanwhile, so each return to this tab looks again.
  const milestone = useWhileShown(milestoneOf(session), isShown);
  const listening = useResource(async (signal) => (isShown ? listPorts(signal) : undefined), [milestone, isShown], []);

  const open = async (port: number, key: string): Promise<void> => {
    setTyped(String(port));
    const ports = await listPorts();
    if (String(ports) !== String(listening.value)) await listening.reload();
    const link = ports.includes(port) ? await post("/v1/sessions/{session}/previews", { path, body: { port } }) : null;
    setOpened({ port, url: link?.url, key });
  };
  const openTyped = useAction((key) => open(Number(typed), key));
  const submit = (event: Event): void => {
    event.preventDefault();
    void openTyped.run();
  };
  const choices = (ports: number[]): VNode[] =>
    ports.map((port) => (
      <Button key={port} aria-label={`Open port ${port}`} onAct={(key) => open(port, key)}>
        {port}
      </Button>
    ));

  return (
    <>
      <form class="workbench-bar" onSubmit={submit}>
        <TextField
          label="Port"
          hideLabel
          placeholder="Port"
          pattern="[0-9]{1,5}"
          required
          value={typed}
          onChange={setTyped}
        />
        <button aria-busy={openTyped.isBusy || undefined}>
          {opened?.url && typed === String(opened.port) ? "Reload" : "Open"}
        </button>
        {opened?.url && (
          <>
            <span class="workbench-ports grows scrolls">
              {choices(listening.value?.filter((port) => port !== opened.port) ?? [])}
            </span>
            <OutwardLink href={opened.url} class="button quiet">
              New tab
            </OutwardLink>
          </>
        )}
      </form>
      {opened?.url ? (
        <iframe key={opened.key} class="workbench-preview" title="The app" sandbox={SANDBOX} src={opened.url} />
      ) : (
        <div class="scrolls">
          <Loaded resource={listening}>
            {(ports = []) => (
              <Empty
                title={
                  opened && !ports.includes(opened.port)
                    ? `Nothing listens on port ${opened.port}`
                    : "See the app as it runs"
                }
              >
                {ports.length > 0
                  ? "These ports are listening in the VM:"
                  : "No port is listening in the VM. Start the app in the terminal, or ask the agent to."}
                <div class="actions workbench-choices">
                  {choices(ports)}
                  <Button quiet onAct={listening.reload}>
                    Look again
                  </Button>
                </div>
              </Empty>
            )}
          </Loaded>
        </div>
      )}
    </>
  );
}
