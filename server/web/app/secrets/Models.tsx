import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { type Api, explain, get, hasCode, post } from "../api";
import { Badge, Button, duration, FormDialog, notify, Select, Table, TextField } from "../ui";
import { defaultModel, hasKey, isUsable, PROVIDER_NAMES, type Setup } from "./model-setup";

interface ModelsProps {
  setup: Setup;
  onChange: () => Promise<void>;
}

/** Changes the list as it is now, since another admin may have added to it. */
async function changeOffered(change: (models: string[], setup: Setup) => string[]): Promise<void> {
  const setup = await get("/v1/model-setup");
  await post("/v1/model-setup/models", { body: { models: change(setup.offered, setup) } });
}

/** The daemon's own advice is about prompts and flags. */
function withAdvice(error: unknown): never {
  if (!hasCode(error, "bad_model")) throw error;
  const cause = explain(error).replace(/[;,] (then )?prompt again[^;]*\.$/, ".");
  throw new Error(`${cause} Check the model’s name, the key and the server here, and test it again.`);
}

export function addModel(provider: Api["Provider"], name: string): Promise<void> {
  return changeOffered((models, { providers }) => {
    // A gateway's own names may start with a provider's, as in `openai/gpt-oss-20b`. A provider's never do.
    const hasGateway = providers.some((each) => each.provider === provider && each.url);
    const isWhole = !hasGateway && name.trim().startsWith(`${provider}/`);
    return [...models, isWhole ? name.trim() : `${provider}/${name.trim()}`];
  });
}

export function ModelNameField(field: { value: string; onChange: (value: string) => void }): VNode {
  return <TextField label="Model" hint="Its name in the provider’s API." code required {...field} />;
}

function ModelDialog({ setup, onChange, onClose }: ModelsProps & { onClose: () => void }): VNode {
  const [provider, setProvider] = useState(setup.providers.find(hasKey)?.provider ?? "anthropic");
  const [name, setName] = useState("");
  const choices = setup.providers.map((each) => ({ value: each.provider, label: PROVIDER_NAMES[each.provider] }));
  return (
    <FormDialog
      title="Add a model"
      verb="Add"
      onSubmit={() => addModel(provider, name).then(onChange)}
      onClose={onClose}
    >
      <Select label="Provider" choices={choices} value={provider} onChange={setProvider} />
      <ModelNameField value={name} onChange={setName} />
    </FormDialog>
  );
}

export function AddModel(props: ModelsProps): VNode {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <Button onAct={() => setOpen(true)}>Add a model</Button>
      {isOpen && <ModelDialog {...props} onClose={() => setOpen(false)} />}
    </>
  );
}

export function Models({ setup, onChange }: ModelsProps): VNode | null {
  const first = defaultModel(setup);
  const models = [...new Set([...(first ? [first] : []), ...setup.offered, ...setup.configured])];
  if (models.length === 0) return null;

  const test = async (model: string): Promise<void> => {
    const { server, time_ms } = await post("/v1/model-setup/trials", { body: { model } }).catch(withAdvice);
    notify(`${model} works: it made a tool call through ${server} in ${duration(time_ms)}.`);
  };
  const withdraw = async (model: string): Promise<void> => {
    const place = setup.offered.indexOf(model);
    await changeOffered((all) => all.filter((each) => each !== model)).then(onChange);
    const undo = (): Promise<void> => changeOffered((all) => all.toSpliced(place, 0, model)).then(onChange);
    notify(`${model} is no longer offered.`, { undo });
  };
  const nameCell = (model: string): VNode => (
    <>
      <code>{model}</code> {model === first && <Badge tone="good">Default</Badge>}{" "}
      {!isUsable(setup, model) && <Badge tone="bad">No key</Badge>}
      {!setup.offered.includes(model) && <small>Set in config.toml</small>}
    </>
  );
  const actionsCell = (model: string): VNode => (
    <>
      {model !== first && !setup.configured_default && (
        <Button
          small
          aria-label={`Make default: ${model}`}
          onAct={() => changeOffered((all) => [model, ...all]).then(onChange)}
        >
          Make default
        </Button>
      )}
      {isUsable(setup, model) && (
        <Button small aria-label={`Test ${model}`} title="Makes two short requests" onAct={() => test(model)}>
          Test
        </Button>
      )}
      {setup.offered.includes(model) && (
        <Button small danger aria-label={`Remove ${model}`} onAct={() => withdraw(model)}>
          Remove
        </Button>
      )}
    </>
  );
  return (
    <Table
      label="Models"
      rows={models}
      rowKey={(model) => model}
      columns={[
        { name: "Model", kind: "text", cell: nameCell },
        { name: "Actions", kind: "actions", cell: actionsCell },
      ]}
    />
  );
}
