/** Choosing who does the work: a model that is configured, any other by its name, or an agent. */

import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { useMe } from "../../shell";
import { FormDialog, TextField } from "../../ui";

/** No model or agent has this name. */
const ANOTHER = " another";

/** The model's own name comes first, since a narrow picker shows only the start. An agent has no provider. */
function labelOf(name: string): string {
  return name.replace(/^(anthropic|openai)\/(.+)/, "$2 ($1)");
}

interface ModelPickerProps {
  value: string | undefined;
  onChange: (model: string) => void;
  /** Offered beside the configured ones. */
  others?: (string | null | undefined)[];
}

export function ModelPicker({ value, onChange, others = [] }: ModelPickerProps): VNode {
  const me = useMe();
  const [typed, setTyped] = useState<string>();
  const choices = new Set([me.model, ...me.models, ...others, value].flatMap((name) => (name ? [name] : [])));

  const choose = (select: HTMLSelectElement): void => {
    if (select.value !== ANOTHER) return onChange(select.value);
    select.value = value ?? "";
    setTyped("");
  };
  const takeTyped = (): void => {
    const name = typed?.trim() ?? "";
    if (!/^(anthropic|openai)\/./.test(name)) {
      const bare = name.replace(/^(anthropic|openai)\//, "") || "NAME";
      throw new Error(
        `Put the provider before the model's name: anthropic/${bare}, or openai/${bare} for OpenAI and compatible servers.`,
      );
    }
    onChange(name);
  };
  return (
    <>
      <select aria-label="Model" value={value ?? ""} onChange={(event) => choose(event.currentTarget)}>
        {!value && <option value="">Choose a model</option>}
        {[...choices].map((name) => (
          <option key={name} value={name}>
            {labelOf(name)}
          </option>
        ))}
        <option value={ANOTHER}>Another model…</option>
      </select>
      {typed !== undefined && (
        <FormDialog title="Use another model" verb="Use it" onSubmit={takeTyped} onClose={() => setTyped(undefined)}>
          <TextField
            label="Provider and name"
            hint="Write anthropic/NAME or openai/NAME. The server needs a key for that provider."
            value={typed}
            onChange={setTyped}
            code
            required
          />
        </FormDialog>
      )}
    </>
  );
}
