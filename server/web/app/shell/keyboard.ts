/** The keys that work on every page. */

import { useLayoutEffect, useRef } from "preact/hooks";

import { href, navigate } from "./router";
import { pathOf, type Section } from "./sections";

const SCROLLING_KEYS = ["PageDown", "PageUp", "Home", "End", "ArrowDown", "ArrowUp"];

function first(selector: string): HTMLElement | undefined {
  return [...document.querySelectorAll<HTMLElement>(selector)].find((each) =>
    each.checkVisibility({ visibilityProperty: true }),
  );
}

/** Focuses what scrolls: the part of the page that is marked `data-scroller`, or else all of it. */
export function focusContent(): void {
  (first("main [data-scroller]") ?? first("main"))?.focus({ preventScroll: true });
}

/** Moves the focus to the first link of the next or the previous row. */
function step(by: 1 | -1): void {
  const rows = [...document.querySelectorAll<HTMLElement>("main a.row, main tbody tr:has(a)")];
  const current = rows.findIndex((row) => row.contains(document.activeElement));
  const next = rows[Math.max(0, current + by)];
  (next?.querySelector("a") ?? next)?.focus();
}

export function useKeyboard(sections: Section[], showShortcuts: () => void): void {
  const previousKey = useRef("");

  useLayoutEffect(() => {
    const onKey = (event: KeyboardEvent): void => {
      const { key, target } = event;
      if (!(target instanceof Element) || event.defaultPrevented) return;
      if (target.matches("input, textarea, select, dialog, dialog *") || event.ctrlKey || event.metaKey || event.altKey)
        return;

      const section = previousKey.current === "g" && sections.find((each) => each.key === key);
      previousKey.current = key;
      if (SCROLLING_KEYS.includes(key)) {
        // The browser then scrolls what has just got the focus.
        if (!target.matches("main *")) focusContent();
        return;
      }
      if (section) navigate(href(pathOf(section)));
      else if (key === "?") showShortcuts();
      else if (key === "/") (first("main textarea") ?? first("main [type=search]"))?.focus();
      else if (key === "f" && first("main [type=search]")) first("main [type=search]")?.focus();
      else if (key === "j") step(1);
      else if (key === "k") step(-1);
      else return;
      event.preventDefault();
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, [sections, showShortcuts]);
}
