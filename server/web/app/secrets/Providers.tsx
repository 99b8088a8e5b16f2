import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { type Api, post } from "../api";
import { Badge, Button, ConfirmButton, FormDialog, notify, Table, TextField, Time } from "../ui";
import { defaultModel, PROVIDER_NAMES, type Setup } from "./model-setup";
import { addModel, ModelNameField } from "./Models";

type Provider = Api["ProviderInfo"];

interface ProvidersProps {
  setup: Setup;
  onChange: () => Promise<void>;
}

function KeyDialog({
  info,
  setup,
  onChange,
  onClose,
}: ProvidersProps & { info: Provider; onClose: () => void }): VNode {
  const { provider } = info;
  const [key, setKey] = useState("");
  const [url, setUrl] = useState(info.url ?? "");
  const [model, setModel] = useState("");
  // A key is of no use without a model, so the first key asks for both.
  const [needsModel] = useState(defaultModel(setup) === undefined);

  const save = async (): Promise<void> => {
    await post("/v1/model-setup/keys", { body: { provider, key, url: url.trim() || null } });
    if (needsModel) await addModel(provider, model);
    await onChange();
    notify("The key is stored. Test a model to see whether its provider accepts the key.");
  };
  return (
    <FormDialog title={`Key for ${PROVIDER_NAMES[provider]}`} verb="Save" onSubmit={save} onClose={onClose}>
      <TextField
        label="API key"
        hint="It is stored encrypted, is not shown again, and no VM gets it."
        type="password"
        autocomplete="new-password"
        required={!url.trim()}
        autofocus
        value={key}
        onChange={setKey}
      />
      {needsModel && <ModelNameField value={model} onChange={setModel} />}
      <TextField
        label="Server"
        placeholder="The provider’s own"
        hint={`For a gateway or a local server, its base address${provider === "openai" ? ", which usually ends in /v1" : ""}. If that needs no key, leave the key empty.`}
        code
        value={url}
        onChange={setUrl}
      />
    </FormDialog>
  );
}

function KeyState({ stored, is_unreadable, is_in_environment }: Provider): VNode {
  if (is_unreadable) return <Badge tone="bad">Unreadable: set it again</Badge>;
  if (!stored) return <>{is_in_environment ? "From the daemon’s environment" : "None"}</>;
  return (
    <>
      Set <Time at={stored} />
    </>
  );
}

export function Providers({ setup, onChange }: ProvidersProps): VNode {
  const [editing, setEditing] = useState<Provider>();
  const actionsCell = (info: Provider): VNode => {
    const name = PROVIDER_NAMES[info.provider];
    const verb = info.stored ? "Replace the key" : "Set a key";
    return (
      <>
        <Button small aria-label={`${verb} for ${name}`} onAct={() => setEditing(info)}>
          {verb}
        </Button>
        {info.stored && (
          <ConfirmButton
            small
            danger
            aria-label={`Remove the key for ${name}`}
            question={`Remove the key for ${name}?`}
            detail={
              info.is_in_environment
                ? "New prompts will use the key in the daemon’s environment."
                : "New prompts for this provider’s models will be refused."
            }
            verb="Remove"
            onAct={() => post("/v1/model-setup/keys", { body: { provider: info.provider, key: null } }).then(onChange)}
          >
            Remove
          </ConfirmButton>
        )}
      </>
    );
  };
  const nameCell = ({ provider, url }: Provider): VNode => (
    <>
      {PROVIDER_NAMES[provider]}
      {url && <small>{url}</small>}
    </>
  );
  return (
    <>
      <Table
        label="Providers"
        rows={setup.providers}
        rowKey={({ provider }) => provider}
        columns={[
          { name: "Provider", kind: "text", cell: nameCell },
          { name: "Key", kind: "text", cell: (info) => <KeyState {...info} /> },
          { name: "Actions", kind: "actions", cell: actionsCell },
        ]}
      />
      {editing && <KeyDialog info={editing} setup={setup} onChange={onChange} onClose={() => setEditing(undefined)} />}
    </>
  );
}
