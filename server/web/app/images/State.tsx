import type { VNode } from "preact";

import { Badge } from "../ui";
import { type Entry, unfinished } from "./entries";

function Progress({ image, last, running }: Entry): VNode | null {
  if (running) return <Badge tone="busy">{image && running.phase === "checking" ? "Checking" : "Building"}</Badge>;
  const attempt = unfinished(last);
  if (attempt) {
    const which = image ? "Last" : "First";
    return <Badge tone={attempt.outcome === "failed" ? "bad" : "plain"}>{`${which} build ${attempt.outcome}`}</Badge>;
  }
  if (!image) return <Badge>Waiting to be built</Badge>;
  return image.held ? null : <Badge tone="good">Ready</Badge>;
}

/** A rollback is shown beside the state of the builds, and never in its place. */
export function State({ entry }: { entry: Entry }): VNode {
  return (
    <span class="image-state">
      <Progress {...entry} />
      {entry.image?.held && <Badge tone="busy">Rolled back</Badge>}
    </span>
  );
}
