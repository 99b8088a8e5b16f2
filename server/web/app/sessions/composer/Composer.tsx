/** The box in which a prompt is written. */

import "./composer.css";

import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { Button, classes, Problem, useAction, useLocalError } from "../../ui";
import { Attachments } from "./Attachments";
import type { OpenDraft } from "./draft";
import { MAX_PICTURES, preparePicture } from "./pictures";

const AGENT_TAKES_NO_PICTURES = "An agent in the VM takes no pictures.";

interface ComposerProps {
  draft: OpenDraft;
  label: string;
  /** The label of the button that Enter presses. */
  verb: string;
  onSend: (key: string, options: { steer: boolean }) => Promise<unknown>;
  onType?: () => void;
  takesPictures: boolean;
  /** Whether the prompt can join the turn that is under way. */
  maySteer?: boolean;
  /** What else can be chosen. */
  children: ComponentChildren;
  /** Buttons that stand before its own. */
  buttons?: ComponentChildren;
}

export function Composer(props: ComposerProps): VNode {
  const { draft, label, verb, onSend, onType, takesPictures, maySteer, children, buttons } = props;
  const box = useRef<HTMLTextAreaElement>(null);
  const chooser = useRef<HTMLInputElement>(null);
  const [error, showError] = useLocalError();
  const [isDropTarget, setDropTarget] = useState(false);
  /** Pictures are prepared one after the other, and a prompt waits for them. */
  const attaching = useRef(Promise.resolve());
  const steers = useRef(false);

  const sending = useAction(async (key) => {
    const steer = steers.current;
    await attaching.current;
    if (!takesPictures && draft.pictures.length > 0) throw new Error(`${AGENT_TAKES_NO_PICTURES} Remove them first.`);
    await onSend(key, { steer });
    showError(undefined);
  }, showError);
  const send = ({ steer }: { steer: boolean }): void => {
    box.current?.focus();
    if (!box.current?.value.trim()) {
      if (draft.pictures.length > 0) showError(new Error("Write what should be done with the picture."));
      return;
    }
    steers.current = steer;
    void sending.run();
  };

  const attachOne = async (file: File): Promise<void> => {
    if (!takesPictures) throw new Error(AGENT_TAKES_NO_PICTURES);
    const picture = await preparePicture(file);
    draft.changePictures((all) => {
      if (all.length < MAX_PICTURES) return [...all, picture];
      throw new Error(`A prompt takes up to ${MAX_PICTURES} pictures, so ${file.name} was left out.`);
    });
  };
  const attach = (files: FileList | null | undefined): void => {
    for (const file of files ?? []) {
      attaching.current = attaching.current.then(() => attachOne(file)).catch((failure) => void showError(failure));
    }
  };
  useFileDrops(attach, setDropTarget);

  useLayoutEffect(() => {
    // Not every browser can size a field by its content.
    const element = box.current;
    if (!element || CSS.supports("field-sizing", "content")) return;
    element.style.height = "auto";
    element.style.height = `${element.scrollHeight}px`;
  }, [draft.text]);

  const onKeyDown = (event: KeyboardEvent): void => {
    if (event.isComposing) return;
    if (event.key === "Escape") box.current?.blur();
    // A phone's keyboard has no Shift+Enter.
    if (event.key !== "Enter" || event.shiftKey || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    send({ steer: Boolean(maySteer) && (event.ctrlKey || event.metaKey) });
  };
  const onPaste = ({ clipboardData }: ClipboardEvent): void => {
    // Office programs put a picture of the copied text beside that text.
    const isCopiedText = clipboardData?.types.includes("text/html") && clipboardData.getData("text/plain").trim();
    if (!isCopiedText) attach(clipboardData?.files);
  };

  return (
    <div class={classes("card composer", isDropTarget && "drop-target")}>
      <Problem error={error}>
        <Button small onAct={() => showError(undefined)}>
          Dismiss
        </Button>
      </Problem>
      <Attachments draft={draft} />
      <textarea
        ref={box}
        aria-label={label}
        placeholder={label}
        rows={2}
        value={draft.text}
        onInput={(event) => {
          draft.change({ text: event.currentTarget.value });
          onType?.();
        }}
        onKeyDown={onKeyDown}
        onPaste={onPaste}
      />
      <div class="actions">
        {takesPictures && (
          <Button
            quiet
            class="attach"
            aria-label="Attach pictures"
            title="Attach pictures"
            onAct={() => chooser.current?.click()}
          >
            <svg viewBox="0 0 20 20" aria-hidden="true">
              <rect x="2.5" y="3.5" width="15" height="13" rx="2" />
              <circle cx="7" cy="8" r="1.25" />
              <path d="M3 15l4.5-4 3 2.5 3-3.5 4 4" />
            </svg>
          </Button>
        )}
        <input
          ref={chooser}
          type="file"
          accept="image/*"
          multiple
          hidden
          onChange={({ currentTarget }) => {
            attach(currentTarget.files);
            currentTarget.value = "";
          }}
        />
        {children}
        <span class="actions composer-buttons">
          {buttons}
          {maySteer && (
            <Button
              title="Give it to the turn that is under way, before its next step (Ctrl+Enter)"
              onAct={() => send({ steer: true })}
            >
              Steer
            </Button>
          )}
          <button
            type="button"
            class="primary"
            aria-busy={sending.isBusy || undefined}
            onClick={() => send({ steer: false })}
          >
            {verb}
          </button>
        </span>
      </div>
    </div>
  );
}

/** Takes files that are dropped anywhere on the page, where the browser would otherwise leave it to show them. */
function useFileDrops(onDrop: (files: FileList) => void, onHover: (isOver: boolean) => void): void {
  useLayoutEffect(() => {
    const listening = new AbortController();
    const onDrag = (event: DragEvent): void => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      onHover(event.type === "dragover");
      if (event.type === "drop") onDrop(event.dataTransfer.files);
    };
    for (const type of ["dragover", "dragleave", "drop"] as const) {
      addEventListener(type, onDrag, { signal: listening.signal });
    }
    return () => listening.abort();
  });
}
