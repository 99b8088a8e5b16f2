/** Markdown that a model, a guest or a colleague wrote: CommonMark, with GitHub's tables, task lists and bare links. */

import MarkdownIt from "markdown-it";
import type { ComponentChildren, VNode } from "preact";
import { useMemo } from "preact/hooks";

import "./markdown.css";
import { toNodes } from "./nodes";

/** Past either limit, a text is shown as it was written, since building it would hold the page up. */
const MAX_CHARACTERS = 200_000;
const MAX_TOKENS = 40_000;
/** markdown-it drops the blocks that are nested deeper than this. */
const MAX_NESTING = 60;

/** Only its parser is used. With `html` off, it reads tags as text. */
const parser = new MarkdownIt({ html: false, linkify: true, maxNesting: MAX_NESTING });

function render(text: string): ComponentChildren {
  const asWritten = <p class="as-written">{text}</p>;
  if (text.length > MAX_CHARACTERS) return asWritten;
  const tokens = parser.parse(text, {});
  const count = tokens.reduce((sum, token) => sum + 1 + (token.children?.length ?? 0), 0);
  const isTooDeep = tokens.some((token) => token.level >= MAX_NESTING - 1);
  return count > MAX_TOKENS || isTooDeep ? asWritten : toNodes(tokens);
}

/** Shows `text`. HTML in it stays text, only links to the web can be followed, and no picture is fetched. */
export function Markdown({ text }: { text: string }): VNode {
  return useMemo(() => <div class="markdown">{render(text)}</div>, [text]);
}
