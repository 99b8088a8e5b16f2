/** xterm.js as this app has it: its look, its clipboard keys, and what a guest may not make it do. Loaded on first use. */

import "@xterm/xterm/css/xterm.css";

import { FitAddon } from "@xterm/addon-fit";
import { Unicode11Addon } from "@xterm/addon-unicode11";
import { type ITheme, Terminal } from "@xterm/xterm";

import { openWithStyleSheets } from "./xterm-styles";

const SCROLLBACK_LINES = 10_000;
/** The sequences that xterm.js carries out once for each count: repeat, tab, scroll, and insert or delete lines. */
const REPEATED_SEQUENCES = ["b", "I", "Z", "S", "T", "L", "M"];
const MAX_REPEATS = 1000;
const IS_APPLE = /Mac|iPhone|iPad/.test(navigator.userAgent);

/** Programs choose their colours for a dark ground, so it is dark in either theme. */
const THEME: ITheme = {
  background: "#161412",
  foreground: "#eeeae6",
  cursor: "#fb9a5b",
  selectionBackground: "#5a5049",
  black: "#2a2623",
  red: "#f07171",
  green: "#6bd695",
  yellow: "#f3c25b",
  blue: "#7aa9f7",
  magenta: "#c0a3fb",
  cyan: "#62cfd6",
  white: "#d9d4cf",
  brightBlack: "#8d857e",
  brightRed: "#fb9c9c",
  brightGreen: "#9ae8b8",
  brightYellow: "#f8d98e",
  brightBlue: "#a3c4fa",
  brightMagenta: "#d6c3fc",
  brightCyan: "#97e3e8",
  brightWhite: "#ffffff",
};

/** Opens a terminal that fills `parent`, and goes on filling it until `signal` ends both. */
export function openTerminal(parent: HTMLElement, signal: AbortSignal): Terminal {
  const terminal = new Terminal({
    allowProposedApi: true,
    fontFamily: 'ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace',
    fontSize: 13,
    // It would otherwise log each stray byte of a binary file.
    logLevel: "off",
    macOptionClickForcesSelection: true,
    // The pastel palette is also used for backgrounds, as in a curses dialog.
    minimumContrastRatio: 4.5,
    scrollback: SCROLLBACK_LINES,
    theme: THEME,
    linkHandler: {
      activate: (event, url) => (event.ctrlKey || event.metaKey) && open(url, "_blank", "noopener,noreferrer"),
      hover: (_, url) => (parent.title = `${IS_APPLE ? "⌘" : "Ctrl"}+click opens ${url}`),
      leave: () => parent.removeAttribute("title"),
    },
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.loadAddon(new Unicode11Addon());
  terminal.unicode.activeVersion = "11";
  for (const final of REPEATED_SEQUENCES) {
    // A handler that returns true keeps xterm.js's own from running, which for a huge count would hang the page.
    terminal.parser.registerCsiHandler({ final }, ([count]) => Number(count) > MAX_REPEATS);
  }
  terminal.attachCustomKeyEventHandler((event) => isForTheGuest(terminal, event));
  openWithStyleSheets(terminal, parent);
  parent.addEventListener("paste", (event) => paste(terminal, event), { capture: true, signal });

  // A hidden tab has no size, and its shell keeps the last one.
  const refit = (): void => void (parent.clientHeight > 0 && fit.fit());
  const observer = new ResizeObserver(refit);
  observer.observe(parent);
  refit();
  signal.addEventListener("abort", () => {
    observer.disconnect();
    terminal.dispose();
  });
  return terminal;
}

/** Keeps the keys for copying and pasting from the guest. With ⌘, xterm.js leaves them to the browser by itself. */
function isForTheGuest(terminal: Terminal, event: KeyboardEvent): boolean {
  if (IS_APPLE || !event.ctrlKey || event.altKey || event.type !== "keydown") return true;
  // With a layout that has no Latin letters, the key's place counts.
  const letter = /^[a-z]$/i.test(event.key) ? event.key.toUpperCase() : event.code.replace("Key", "");
  if (letter === "C" && (event.shiftKey || terminal.hasSelection())) {
    event.preventDefault();
    // `navigator.clipboard` is missing over plain HTTP. This sends the event that xterm.js answers with its selection.
    document.execCommand("copy");
    // The next Ctrl+C then interrupts.
    terminal.clearSelection();
    return false;
  }
  return letter !== "V";
}

/** An escape in pasted text could end the paste's brackets early, and have the rest run. */
function paste(terminal: Terminal, event: ClipboardEvent): void {
  event.preventDefault();
  event.stopPropagation();
  terminal.paste((event.clipboardData?.getData("text/plain") ?? "").replaceAll("\x1b", ""));
}
