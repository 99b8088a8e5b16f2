/** From markdown-it's flat list of tokens to a page's nodes. Each element is named here, so a text can make no other. */

import type { Token } from "markdown-it";
import type { ComponentChildren } from "preact";

import { CodeBlock } from "./CodeBlock";

const MAX_URL_CHARACTERS = 2048;
/** Emphasis can be nested without end, and the page builds its nodes by recursion. */
const MAX_DEPTH = 100;
const TASK_MARKER = /^\[([ xX])\][ \t]+/;
/** A text's headings rank below the page's own. */
const HEADINGS: Record<string, "h3" | "h4" | "h5"> = { h1: "h3", h2: "h4", h3: "h5" };

/** A token with all that lies between it and its closing token. */
interface Branch {
  token: Token;
  children: Branch[];
}

export function toNodes(tokens: Token[]): ComponentChildren {
  return toTree(tokens).map((branch) => toNode(branch, { inLink: false }));
}

function toTree(tokens: Token[]): Branch[] {
  const roots: Branch[] = [];
  const open = [roots];
  for (const token of tokens) {
    const siblings = open.at(-1) ?? roots;
    if (token.nesting < 0) {
      open.pop();
    } else if (token.nesting > 0 && open.length > MAX_DEPTH) {
      open.push(siblings);
    } else {
      const branch = { token, children: toTree(token.children ?? []) };
      siblings.push(branch);
      if (token.nesting > 0) open.push(branch.children);
    }
  }
  return roots;
}

function toNode({ token, children }: Branch, { inLink }: { inLink: boolean }): ComponentChildren {
  const isDone = token.type === "list_item_open" ? takeTaskMarker(children) : undefined;
  const isLink = token.type === "link_open" || token.type === "image";
  const content = children.map((child) => toNode(child, { inLink: inLink || isLink }));
  switch (token.type) {
    case "inline":
      return content;
    case "paragraph_open":
      // The paragraphs of a tight list are hidden.
      return token.hidden ? content : <p>{content}</p>;
    case "heading_open": {
      const Heading = HEADINGS[token.tag] ?? "h6";
      return <Heading>{content}</Heading>;
    }
    case "blockquote_open":
      return <blockquote>{content}</blockquote>;
    case "bullet_list_open":
      return <ul>{content}</ul>;
    case "ordered_list_open":
      return <ol start={Number(token.attrGet("start") ?? 1)}>{content}</ol>;
    case "list_item_open":
      return isDone === undefined ? <li>{content}</li> : task(isDone, content);
    case "table_open":
      // It takes the focus, so that a keyboard can scroll it.
      return (
        <div class="markdown-table" tabIndex={0}>
          <table>{content}</table>
        </div>
      );
    case "thead_open":
      return <thead>{content}</thead>;
    case "tbody_open":
      return <tbody>{content}</tbody>;
    case "tr_open":
      return <tr>{content}</tr>;
    case "th_open":
      return <th data-align={alignment(token)}>{content}</th>;
    case "td_open":
      return <td data-align={alignment(token)}>{content}</td>;
    case "em_open":
      return <em>{content}</em>;
    case "strong_open":
      return <strong>{content}</strong>;
    case "s_open":
      return <s>{content}</s>;
    case "link_open":
      return inLink ? content : link(String(token.attrGet("href")), content);
    case "image": {
      const description = token.content ? content : "Picture";
      return inLink ? description : link(String(token.attrGet("src")), description);
    }
    case "code_inline":
      return <code>{token.content}</code>;
    case "fence":
    case "code_block":
      return <CodeBlock code={token.content} language={token.info.trim().split(/[\s,:]/, 1)[0] ?? ""} />;
    case "hr":
      return <hr />;
    // As in a chat, a line ends where its writer ended it.
    case "softbreak":
    case "hardbreak":
      return <br />;
    default:
      return token.content;
  }
}

/** The title is always the address, so that a label cannot hide where it leads. */
function link(url: string, label: ComponentChildren[] | string): ComponentChildren {
  if (url.length > MAX_URL_CHARACTERS) return label;
  if (!/^https?:\/\//i.test(url)) return <span title={url}>{label}</span>;
  return (
    <a href={url} title={url} target="_blank" rel="noopener noreferrer">
      {label.length > 0 ? label : url}
    </a>
  );
}

/** If a list item starts with `[ ]` or `[x]`, removes that from its text, and says whether it is ticked. */
function takeTaskMarker([paragraph]: Branch[]): boolean | undefined {
  const line = paragraph?.token.type === "paragraph_open" ? paragraph.children[0] : undefined;
  const start = line?.children[0]?.token;
  // The line's content is as it was written, so an escaped bracket does not match.
  const marker = TASK_MARKER.exec(line?.token.content ?? "");
  if (!marker || start?.type !== "text") return undefined;
  start.content = start.content.replace(TASK_MARKER, "");
  return marker[1] !== " ";
}

function task(isDone: boolean, content: ComponentChildren): ComponentChildren {
  return (
    <li class="markdown-task">
      <input type="checkbox" checked={isDone} disabled aria-label={isDone ? "Done" : "Not done"} />
      {content}
    </li>
  );
}

/** markdown-it gives a cell's alignment as a style, which the content policy would refuse. */
function alignment(cell: Token): string | undefined {
  return /center|right/.exec(String(cell.attrGet("style")))?.[0];
}
