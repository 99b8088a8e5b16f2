import type { VNode } from "preact";

import { Empty } from "../ui";
import { Artifact } from "./Artifact";
import type { TabProps } from "./tab";

export function MediaTab({ session }: TabProps): VNode {
  if (session.artifacts.length === 0) {
    return (
      <Empty title="No screenshots yet">
        When the agent tries the app in its browser, its screenshots and a video appear here.
      </Empty>
    );
  }
  return (
    <div class="workbench-media scrolls" tabIndex={0}>
      {session.artifacts.map((name) => (
        <figure key={name}>
          <Artifact session={session.id} name={name} />
          <figcaption class="muted">{name}</figcaption>
        </figure>
      ))}
    </div>
  );
}
