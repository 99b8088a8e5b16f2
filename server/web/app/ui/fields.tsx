/** Labelled fields. Their owner keeps the value. */

import type { ComponentChildren, VNode } from "preact";
import { useId } from "preact/hooks";

import { classes } from "./classes";

interface FieldProps<T> {
  label: string;
  value: T;
  onChange: (value: T) => void;
  /** A line of help below it. */
  hint?: ComponentChildren;
  /** Leaves the label to screen readers, as in a toolbar. */
  hideLabel?: boolean;
  required?: boolean;
  disabled?: boolean;
  autofocus?: boolean;
}

interface TextProps extends FieldProps<string> {
  placeholder?: string;
  /** For names, addresses and code: a fixed-width font, and no spelling corrections. */
  code?: boolean;
}

interface Links {
  id: string;
  "aria-describedby": string | undefined;
}

interface LabelledProps extends Pick<FieldProps<never>, "label" | "hint" | "hideLabel"> {
  children: (links: Links) => VNode;
}

const AS_CODE = { class: "code", spellcheck: false, autocapitalize: "off" } as const;

function Labelled({ label, hint, hideLabel, children }: LabelledProps): VNode {
  const id = useId();
  const hintId = hint ? `${id}-hint` : undefined;
  return (
    <div class="field">
      <label for={id} class={classes(hideLabel && "unseen")}>
        {label}
      </label>
      {children({ id, "aria-describedby": hintId })}
      {hint && <small id={hintId}>{hint}</small>}
    </div>
  );
}

interface TextFieldProps extends TextProps {
  type?: "text" | "password" | "search" | "number" | "url";
  autocomplete?: string;
  pattern?: string;
  /** The id of a `datalist` of suggestions. */
  list?: string;
}

export function TextField({ label, hint, hideLabel, onChange, code, type, ...attributes }: TextFieldProps): VNode {
  return (
    <Labelled label={label} hint={hint} hideLabel={hideLabel}>
      {(links) => (
        <input
          // Preact's types want one literal, to tell which roles the input may have.
          type={(type ?? "text") as "text"}
          onInput={(event) => onChange(event.currentTarget.value)}
          {...links}
          {...(code && AS_CODE)}
          {...attributes}
        />
      )}
    </Labelled>
  );
}

export function TextArea({
  label,
  hint,
  hideLabel,
  onChange,
  code,
  ...attributes
}: TextProps & { rows?: number }): VNode {
  return (
    <Labelled label={label} hint={hint} hideLabel={hideLabel}>
      {(links) => (
        <textarea
          rows={4}
          onInput={(event) => onChange(event.currentTarget.value)}
          {...links}
          {...(code && AS_CODE)}
          {...attributes}
        />
      )}
    </Labelled>
  );
}

export interface Choice<T extends string> {
  value: T;
  label: string;
}

interface SelectProps<T extends string> extends FieldProps<T> {
  /** A plain string is its own label. */
  choices: readonly (T | Choice<T>)[];
}

export function Select<T extends string>({
  label,
  hint,
  hideLabel,
  onChange,
  choices,
  ...attributes
}: SelectProps<T>): VNode {
  const labelled = choices.map((choice) => (typeof choice === "string" ? { value: choice, label: choice } : choice));
  return (
    <Labelled label={label} hint={hint} hideLabel={hideLabel}>
      {(links) => (
        <select onChange={(event) => onChange(event.currentTarget.value as T)} {...links} {...attributes}>
          {labelled.map((choice) => (
            <option key={choice.value} value={choice.value}>
              {choice.label}
            </option>
          ))}
        </select>
      )}
    </Labelled>
  );
}

export function Checkbox({ label, value, onChange, hint, disabled }: FieldProps<boolean>): VNode {
  return (
    <div class="field">
      <label class="checkbox">
        <input
          type="checkbox"
          checked={value}
          disabled={disabled}
          onChange={(event) => onChange(event.currentTarget.checked)}
        />
        {label}
      </label>
      {hint && <small>{hint}</small>}
    </div>
  );
}
