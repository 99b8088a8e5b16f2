import type { VNode } from "preact";

import { address } from "../api";

/** One of a session's pictures or videos. */
export function Artifact({ session, name }: { session: string; name: string }): VNode {
  const src = address("/v1/sessions/{session}/artifacts/{name}", { path: { session, name } });
  if (name.endsWith(".webm")) return <video class="artifact" src={src} controls preload="metadata" aria-label={name} />;
  return <img class="artifact" src={src} alt={name} loading="lazy" />;
}
