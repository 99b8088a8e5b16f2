/** What the strip at the bottom of the window says. */

import { explain } from "../api/errors";
import type { Act } from "./action";
import { Store } from "./store";

export interface Notice {
  text: string;
  isError: boolean;
  undo?: Act;
}

/** How long a notice stays if it is no error and has nothing to undo. */
const NOTICE_LIFE_MS = 8000;

export const notices = new Store<Notice[]>([]);

export function dismiss(notice: Notice): void {
  notices.set(notices.value.filter((each) => each !== notice));
}

/** Shows a failure until it is dismissed. Returns a function that dismisses it. */
export function showError(error: unknown): () => void {
  const notice = { text: explain(error), isError: true };
  notices.set([...notices.value.filter(({ text }) => text !== notice.text), notice]);
  return () => dismiss(notice);
}

/** Says that something was done, in place of the last such notice. With `undo` it stays until it is dismissed. */
export function notify(text: string, { undo }: { undo?: Act } = {}): void {
  const notice = { text, isError: false, undo };
  notices.set([...notices.value.filter(({ isError }) => isError), notice]);
  if (!undo) setTimeout(() => dismiss(notice), NOTICE_LIFE_MS);
}
