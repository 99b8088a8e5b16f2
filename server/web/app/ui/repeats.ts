/**
 * Makes a double-click, a double tap or a held key count once.
 *
 * A button's own guard is not enough. By the second click its work may be done, and the next item's button may have
 * moved under the pointer.
 */

const CONTROLS = "button, a[href], summary";
/** Not every browser counts taps. Two taps this close in time and place are a double tap. */
const DOUBLE_TAP_MS = 400;
const DOUBLE_TAP_PX = 24;

function isOnControl(event: Event): boolean {
  return event.target instanceof Element && event.target.closest(CONTROLS) !== null;
}

function swallow(event: Event): void {
  event.preventDefault();
  event.stopImmediatePropagation();
}

export function ignoreRepeats(): void {
  let isTouch = false;
  let previous: MouseEvent | undefined;

  const isSecondTap = (event: MouseEvent): boolean =>
    isTouch &&
    previous !== undefined &&
    event.timeStamp - previous.timeStamp < DOUBLE_TAP_MS &&
    Math.hypot(event.clientX - previous.clientX, event.clientY - previous.clientY) < DOUBLE_TAP_PX;

  const onClick = (event: MouseEvent): void => {
    if (isOnControl(event) && (event.detail > 1 || isSecondTap(event))) swallow(event);
    previous = event;
  };
  const onKey = (event: KeyboardEvent): void => {
    if (event.repeat && event.key === "Enter" && isOnControl(event)) swallow(event);
  };
  addEventListener("pointerdown", (event) => (isTouch = event.pointerType === "touch"), { capture: true });
  addEventListener("click", onClick, { capture: true });
  addEventListener("keydown", onKey, { capture: true });
}
