import type { ComponentChildren, VNode } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";

import { type Act, ErrorSink, useLocalError } from "./action";
import { Button, type ButtonProps } from "./Button";
import { classes } from "./classes";
import { Form } from "./Form";
import { Problem } from "./Problem";

interface DialogProps {
  title: string;
  /** Its owner should then stop rendering it. */
  onClose: () => void;
  wide?: boolean;
  children?: ComponentChildren;
}

/** A modal window, open for as long as it is rendered. */
function Modal({ title, onClose, wide, children }: DialogProps): VNode {
  const element = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  useLayoutEffect(() => {
    const dialog = element.current;
    dialog?.showModal();
    // Closing gives the focus back to what had it. Removing does not.
    return () => dialog?.close();
  }, []);
  // The event also follows the removal, by when the owner may have opened another dialog.
  const onNativeClose = ({ target }: Event): void => {
    if (target instanceof Node && target.isConnected) onClose();
  };
  return (
    <dialog ref={element} class={classes(wide && "roomy")} aria-labelledby={titleId} onClose={onNativeClose}>
      <h2 id={titleId}>{title}</h2>
      {children}
    </dialog>
  );
}

/** A dialog that shows something, with a Close button. */
export function Dialog({ children, ...modal }: DialogProps): VNode {
  const [error, show] = useLocalError();
  return (
    <Modal {...modal}>
      <ErrorSink.Provider value={show}>{children}</ErrorSink.Provider>
      <Problem error={error} />
      <div class="actions">
        <Button onAct={modal.onClose}>Close</Button>
      </div>
    </Modal>
  );
}

interface FormDialogProps extends DialogProps {
  verb: string;
  onSubmit: Act;
  danger?: boolean;
}

/** A dialog with a form. It closes when `onSubmit` succeeds, and otherwise keeps what was typed. */
export function FormDialog({ verb, onSubmit, danger, children, ...modal }: FormDialogProps): VNode {
  const submit = async (key: string): Promise<void> => {
    await onSubmit(key);
    modal.onClose();
  };
  return (
    <Modal {...modal}>
      <Form verb={verb} danger={danger} onSubmit={submit} onCancel={modal.onClose}>
        {children}
      </Form>
    </Modal>
  );
}

interface ConfirmButtonProps extends ButtonProps {
  question: string;
  /** What will happen. */
  detail: ComponentChildren;
  /** The label of the button that confirms. */
  verb: string;
}

/** A button that asks before it acts. */
export function ConfirmButton({ question, detail, verb, onAct, ...button }: ConfirmButtonProps): VNode {
  const [isAsking, setAsking] = useState(false);
  return (
    <>
      <Button {...button} onAct={() => setAsking(true)} />
      {isAsking && (
        <FormDialog
          title={question}
          verb={verb}
          danger={button.danger}
          onSubmit={onAct}
          onClose={() => setAsking(false)}
        >
          <div>{detail}</div>
        </FormDialog>
      )}
    </>
  );
}
