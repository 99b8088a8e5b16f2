/** The worker behind `highlight.ts`. It is a bundle of its own, which a page loads with its first block of code. */

import { common, createLowlight } from "lowlight";

import type { Run, Snippet } from "./highlight";

const lowlight = createLowlight(common);

type Node = ReturnType<typeof lowlight.highlight>["children"][number];

/** A text takes the colour of the innermost element around it. */
function toRuns(node: Node, kind?: string): Run[] {
  if (node.type === "text") return [{ text: node.value, kind }];
  if (node.type !== "element") return [];
  const [own] = node.properties.className as string[];
  return node.children.flatMap((child) => toRuns(child, own));
}

addEventListener("message", ({ data: { code, language } }: MessageEvent<Snippet>) => {
  const tree = lowlight.registered(language) ? lowlight.highlight(language, code) : undefined;
  const runs = tree?.children.flatMap((node) => toRuns(node));
  // A fault in a grammar must not change what the code says.
  const isWhole = runs?.map((run) => run.text).join("") === code;
  postMessage(isWhole ? runs : null);
});
