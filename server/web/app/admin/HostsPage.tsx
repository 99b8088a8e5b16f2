import type { VNode } from "preact";

import { Heading } from "../ui";

export function HostsPage(): VNode {
  return <Heading title="Hosts" />;
}
