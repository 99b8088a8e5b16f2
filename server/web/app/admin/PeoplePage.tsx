import type { VNode } from "preact";

import { Heading } from "../ui";

export function PeoplePage(): VNode {
  return <Heading title="People" />;
}
