/** A file's hunks as numbered lines, and a comment on one of them as a prompt. */

import { parsePatch } from "diff";

const MAX_QUOTED_CHARACTERS = 500;
/** Controls, and the marks that reorder text, could make a name or a line look like another. */
const INVISIBLE = /(?!\t)[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;

export interface Line {
  /** A `note` is a hunk's header, or git's remark on a missing newline. */
  kind: "added" | "removed" | "same" | "note";
  text: string;
  oldNumber?: number;
  newNumber?: number;
}

export function linesOf(hunks: string): Line[] {
  try {
    return numbered(hunks);
  } catch {
    // A hunk no longer adds up if a secret of several lines was redacted in it.
    return hunks.split("\n").map((text) => ({ kind: "note", text }));
  }
}

function numbered(hunks: string): Line[] {
  // jsdiff drops the name of the function that git puts after each header.
  const headers = hunks.split("\n").filter((line) => line.startsWith("@@ "));
  const parsed = parsePatch(hunks).flatMap((file) => file.hunks);
  return parsed.flatMap(({ oldStart, newStart, lines }, index) => {
    let oldNumber = oldStart;
    let newNumber = newStart;
    const number = (line: string): Line => {
      const text = line.slice(1).replace(/\r$/, "");
      if (line.startsWith("+")) return { kind: "added", text, newNumber: newNumber++ };
      if (line.startsWith("-")) return { kind: "removed", text, oldNumber: oldNumber++ };
      if (line.startsWith("\\")) return { kind: "note", text: text.trim() };
      return { kind: "same", text, oldNumber: oldNumber++, newNumber: newNumber++ };
    };
    return [{ kind: "note", text: headers[index] ?? "" }, ...lines.map(number)];
  });
}

/** `text` with each character that cannot be seen written as its code, such as `<U+202E>`. */
export function visible(text: string): string {
  return text.replace(INVISIBLE, (found) => `<U+${found.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}>`);
}

export function placeOf({ kind, oldNumber, newNumber }: Line): string {
  return kind === "removed" ? `removed line ${oldNumber}` : `line ${newNumber}`;
}

export function promptAbout(path: string, line: Line, comment: string): string {
  const quoted = visible(line.text.slice(0, MAX_QUOTED_CHARACTERS));
  return `In \`${visible(path)}\`, ${placeOf(line)}:\n> ${quoted}\n\n${comment.trim()}`;
}
