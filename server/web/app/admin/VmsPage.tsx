import type { VNode } from "preact";

import { Heading } from "../ui";

export function VmsPage(): VNode {
  return <Heading title="Vms" />;
}
