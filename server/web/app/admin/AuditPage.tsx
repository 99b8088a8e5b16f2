import type { VNode } from "preact";

import { Heading } from "../ui";

export function AuditPage(): VNode {
  return <Heading title="Audit" />;
}
