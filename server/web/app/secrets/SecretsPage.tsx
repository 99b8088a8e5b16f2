import type { VNode } from "preact";

import { Heading } from "../ui";

export function SecretsPage(): VNode {
  return <Heading title="Secrets" />;
}
