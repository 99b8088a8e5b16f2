import type { ComponentChildren, VNode } from "preact";

import { type Act, ErrorSink, useAction, useLocalError } from "./action";
import { classes } from "./classes";
import { Problem } from "./Problem";

export interface FormProps {
  /** The label of the button that submits it. */
  verb: string;
  onSubmit: Act;
  /** Adds a Cancel button. */
  onCancel?: () => void;
  danger?: boolean;
  class?: string;
  children?: ComponentChildren;
}

/** Fields and their button. It is submitted once at a time, and shows a failure above the button. */
export function Form({ verb, onSubmit, onCancel, danger, class: own, children }: FormProps): VNode {
  const [error, show] = useLocalError();
  const { run, isBusy } = useAction(onSubmit, show);
  const submit = (event: Event): void => {
    event.preventDefault();
    void run();
  };
  return (
    <form class={classes("form", own)} autocomplete="off" onSubmit={submit}>
      <ErrorSink.Provider value={show}>{children}</ErrorSink.Provider>
      <Problem error={error} />
      <div class="actions">
        {onCancel && (
          <button type="button" onClick={onCancel}>
            Cancel
          </button>
        )}
        <button class={classes("primary", danger && "danger")} aria-busy={isBusy || undefined}>
          {verb}
        </button>
      </div>
    </form>
  );
}
