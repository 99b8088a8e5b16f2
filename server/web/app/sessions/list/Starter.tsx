/** Starting a session. */

import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";

import { type Api, explain, post } from "../../api";
import { href, navigate, useMe } from "../../shell";
import { Badge, Checkbox, Select } from "../../ui";
import { Composer } from "../composer/Composer";
import { NEW_SESSION, usePromptDraft } from "../composer/draft";
import { ModelPicker } from "../composer/ModelPicker";

/** The daemon keeps a warmed VM for five minutes. */
const WARM_MS = 240_000;

/** Returns what to say of the VM that is being warmed, and a function that asks for one unless it has lately. */
function useWarming(): [status: VNode | string, warm: (image: string) => void] {
  const [status, setStatus] = useState<VNode | string>("");
  const latest = useRef({ image: "", timeMs: 0 });
  const warm = (image: string): void => {
    if (latest.current.image === image && Date.now() - latest.current.timeMs < WARM_MS) return;
    const request = { image, timeMs: Date.now() };
    latest.current = request;
    setStatus("Warming a VM…");
    void post("/v1/warm-ups", { body: { target: { image } } })
      .then(({ ready }) => (ready ? <Badge tone="good">VM ready</Badge> : "The host is busy"), explain)
      .then((outcome) => latest.current === request && setStatus(outcome));
  };
  return [status, warm];
}

export function Starter({ images }: { images: Api["ImageInfo"][] }): VNode {
  const me = useMe();
  const draft = usePromptDraft(NEW_SESSION);
  const [warming, warm] = useWarming();
  const names = images.map(({ name }) => name);
  // If a draft's repository is gone, its text must not go to another one unasked.
  const isGone = draft.image !== undefined && !names.includes(draft.image);
  const image = isGone ? undefined : (draft.image ?? names[0]);
  const model = draft.model ?? me.model ?? me.models[0] ?? me.agents[0];
  const isAgent = model !== undefined && me.agents.includes(model);

  const choose = (chosen: string | undefined): void => {
    if (!chosen) return;
    // The draft keeps a default too, since the default may be another by the time that it is sent.
    if (chosen !== draft.image) draft.change({ image: chosen });
    warm(chosen);
  };
  const start = async (key: string): Promise<void> => {
    if (!image) throw new Error(`The image ${draft.image} is no longer there. Choose another repository.`);
    if (!model) throw new Error("Choose a model first.");
    const fields = { subject: { image }, shared: draft.shared, ...(isAgent ? { agent: model } : { model }) };
    const { id } = await draft.send((content) => post("/v1/sessions", { body: { ...content, ...fields }, key }));
    // Sharing is chosen for each session anew.
    draft.change({ shared: undefined });
    navigate(href("sessions", id));
  };
  return (
    <Composer
      draft={draft}
      label="What should be done?"
      verb="Start"
      onSend={start}
      onType={() => choose(image)}
      takesPictures={!isAgent}
    >
      <Select
        label="Repository"
        hideLabel
        value={image ?? ""}
        choices={isGone ? [{ value: "", label: "Choose a repository" }, ...names] : names}
        onChange={choose}
      />
      <ModelPicker value={model} others={me.agents} onChange={(picked) => draft.change({ model: picked })} />
      <Checkbox label="Shared" value={draft.shared ?? false} onChange={(shared) => draft.change({ shared })} />
      {!model && me.admin && <a href={href("secrets")}>Set up a model</a>}
      <span class="muted" role="status">
        {warming}
      </span>
    </Composer>
  );
}
