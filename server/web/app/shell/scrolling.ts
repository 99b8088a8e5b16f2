/** Back, Forward and a reload return to where a page was scrolled. Browsers do that only for the window itself. */

import { recall, remember } from "./router";

const POSITION = "scroll position";

/** Returns a function that ends it. */
export function keepScrollPosition(scroller: HTMLElement, entry: string): () => void {
  const listening = new AbortController();
  const options = { signal: listening.signal, passive: true };
  // The position to return to, until the content is long enough for it or the person has gone on.
  let wanted = recall<number>(entry, POSITION);

  const growth = new MutationObserver(restore);
  function settle(): void {
    wanted = undefined;
    growth.disconnect();
  }
  function restore(): void {
    if (wanted !== undefined) scroller.scrollTop = wanted;
    if (wanted === undefined || scroller.scrollTop >= wanted - 1) settle();
  }
  growth.observe(scroller, { childList: true, subtree: true });
  restore();

  for (const event of ["wheel", "pointerdown", "keydown"]) scroller.addEventListener(event, settle, options);
  const save = (): void => {
    if (wanted === undefined) remember(entry, POSITION, scroller.scrollTop);
  };
  scroller.addEventListener("scroll", save, options);
  // A scroll event comes a frame late, which may be after the click that leaves the page.
  scroller.addEventListener("click", save, options);

  return () => {
    listening.abort();
    growth.disconnect();
  };
}
