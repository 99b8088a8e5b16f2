/** A shell in the session's VM. It goes on behind other tabs, and ends with the page. */

import type { Terminal } from "@xterm/xterm";
import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { hasCode } from "../api";
import { useDraft } from "../shell";
import { Button, Checkbox, Problem, showError } from "../ui";
import { Shell } from "./shell";
import { explainForTab, NoVm, type TabProps } from "./tab";

/** Turns off what a program that was cut off may have left on: its modes and colours, and the mouse's reports. */
const SOFT_RESET = "\x1b[!p\x1b[?1000l\r\n";
const LEAVE_ALTERNATE_SCREEN = "\x1b[?1049l";
/** What the keys that have no character send, while xterm.js is still on its way. */
const EARLY_KEYS: Record<string, string> = { Enter: "\r", Backspace: "\x7f" };

type Status = { state: "starting" | "running" | "exited" } | { state: "failed"; error: unknown };

interface TerminalTabProps extends TabProps {
  /** Moves the focus out of the terminal. */
  onLeave: () => void;
}

export function TerminalTab(tab: TerminalTabProps): VNode {
  // Once there is a terminal it stays, even without a VM. Keys that were meant for it would otherwise be shortcuts.
  const hasOpened = useRef(false);
  hasOpened.current ||= tab.isShown && Boolean(tab.session.vm);
  return hasOpened.current ? <OpenTerminal {...tab} /> : <NoVm session={tab.session} />;
}

function OpenTerminal({ session, isShown, onLeave }: TerminalTabProps): VNode {
  const frame = useRef<HTMLDivElement>(null);
  const screen = useRef<HTMLDivElement>(null);
  const typedEarly = useRef("");
  const triedVm = useRef(session.vm);
  const [terminal, setTerminal] = useState<Terminal>();
  const [shellNumber, setShellNumber] = useState(1);
  const [status, setStatus] = useState<Status>({ state: "starting" });
  const [isReadAloud, setReadAloud] = useDraft("terminal for a screen reader", false);

  useLayoutEffect(() => {
    const closing = new AbortController();
    import("./xterm").then(
      ({ openTerminal }) => screen.current && setTerminal(openTerminal(screen.current, closing.signal)),
      () => setStatus({ state: "failed", error: new Error("The terminal could not be loaded. Reload the page.") }),
    );
    return () => closing.abort();
  }, []);

  useLayoutEffect(() => {
    if (!terminal) return;
    const closing = new AbortController();
    const shell = new Shell(terminal, {
      session: session.id,
      signal: closing.signal,
      onStart: () => setStatus((last) => (last.state === "running" ? last : { state: "running" })),
      onOverflow: showError,
    });
    shell.ended.then(
      () => setStatus({ state: "exited" }),
      (error: unknown) => setStatus({ state: "failed", error }),
    );
    terminal.input(typedEarly.current);
    typedEarly.current = "";
    if (document.activeElement === frame.current) terminal.focus();
    return () => closing.abort();
  }, [terminal, session.id, shellNumber]);

  useLayoutEffect(() => {
    if (isShown) frame.current?.focus();
  }, [isShown]);

  useLayoutEffect(() => {
    if (terminal) terminal.options.screenReaderMode = isReadAloud;
  }, [terminal, isReadAloud]);

  const openAnother = (): void => {
    terminal?.write((terminal.buffer.active.type === "alternate" ? LEAVE_ALTERNATE_SCREEN : "") + SOFT_RESET);
    terminal?.focus();
    setStatus({ state: "starting" });
    triedVm.current = session.vm;
    setShellNumber(shellNumber + 1);
  };
  const onKeyDownCapture = (event: KeyboardEvent): void => {
    if (event.key === "Escape" && event.shiftKey) {
      event.preventDefault();
      event.stopPropagation();
      onLeave();
    } else if (!terminal && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      typedEarly.current += event.key.length === 1 ? event.key : (EARLY_KEYS[event.key] ?? "");
    }
  };

  const isVmGone = status.state === "failed" && hasCode(status.error, "unknown_vm") && triedVm.current === session.vm;
  const another = terminal && session.vm && !isVmGone && (
    <Button small onAct={openAnother}>
      Open another
    </Button>
  );
  return (
    <>
      {/* It takes the focus for xterm.js after a click on its margin, and lets no key go on to the page. */}
      <div
        ref={frame}
        class="workbench-terminal"
        tabIndex={-1}
        onFocus={({ target }) => target === frame.current && terminal?.focus()}
        onKeyDownCapture={onKeyDownCapture}
        onKeyDown={(event) => event.stopPropagation()}
      >
        <div ref={screen} />
      </div>
      {status.state === "failed" ? (
        <Problem error={new Error(whyItEnded(status.error))}>{another}</Problem>
      ) : (
        <div class="workbench-bar muted">
          <span class="grows" role="status">
            {status.state === "starting" && "Starting a shell…"}
            {status.state === "running" && (
              <span class="wide">
                <kbd>Shift</kbd>+<kbd>Esc</kbd> leaves the terminal
              </span>
            )}
            {status.state === "exited" && "The shell has ended."}
          </span>
          {status.state === "exited" && another}
          {status.state === "running" && terminal && <TouchKeys terminal={terminal} />}
          <Checkbox label="Screen reader" value={isReadAloud} onChange={setReadAloud} />
        </div>
      )}
    </>
  );
}

function TouchKeys({ terminal }: { terminal: Terminal }): VNode {
  const press = (text: string): void => {
    terminal.input(text);
    terminal.focus();
  };
  const up = (): string => (terminal.modes.applicationCursorKeysMode ? "\x1bOA" : "\x1b[A");
  return (
    <span class="workbench-keys">
      <Button small onAct={() => press("\x1b")}>
        Esc
      </Button>
      <Button small onAct={() => press("\t")}>
        Tab
      </Button>
      <Button small onAct={() => press("\x03")}>
        Ctrl+C
      </Button>
      <Button small aria-label="Up" onAct={() => press(up())}>
        ↑
      </Button>
    </span>
  );
}

function whyItEnded(error: unknown): string {
  if (hasCode(error, "paused")) return "The shell has ended, because its VM was paused or rewound.";
  if (hasCode(error, "unreachable", "interrupted")) return "The shell has ended, because the connection was lost.";
  return explainForTab(error);
}
