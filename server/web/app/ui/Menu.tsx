import type { ComponentChildren, VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";

import { classes } from "./classes";

interface MenuProps {
  label: ComponentChildren;
  "aria-label"?: string;
  class?: string;
  /** Buttons and links. */
  children: ComponentChildren;
}

/** A button that drops a list of actions down. Its items stay rendered while it is shut, and so do their dialogs. */
export function Menu({ label, class: own, children, ...attributes }: MenuProps): VNode {
  const [isOpen, setOpen] = useState(false);
  const opener = useRef<HTMLButtonElement>(null);

  useEffect(() => {
    if (!isOpen) return;
    const listening = new AbortController();
    const onClick = ({ target }: MouseEvent): void => {
      if (!opener.current?.contains(target as Node)) setOpen(false);
    };
    const onKey = ({ key }: KeyboardEvent): void => {
      if (key !== "Escape") return;
      setOpen(false);
      opener.current?.focus();
    };
    addEventListener("click", onClick, { signal: listening.signal });
    addEventListener("keydown", onKey, { signal: listening.signal });
    return () => listening.abort();
  }, [isOpen]);

  // The chosen item is about to be hidden, so the focus moves first. A dialog then gives it back to the opener.
  const onChoice = ({ target }: MouseEvent): void => {
    if ((target as Element).closest("dialog")) return;
    opener.current?.focus();
    setOpen(false);
  };
  return (
    <div class={classes("menu", isOpen && "open", own)}>
      <button ref={opener} type="button" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)} {...attributes}>
        {label}
      </button>
      <div class="menu-items" onClickCapture={onChoice}>
        {children}
      </div>
    </div>
  );
}
