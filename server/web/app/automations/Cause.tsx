import type { VNode } from "preact";

import { ApiError, explain } from "../api";
import { Message } from "../ui";

/** A message that the daemon has stored, worded like any other failure on a page. */
export function Cause({ text }: { text: string }): VNode {
  return <Message text={explain(new ApiError({ code: "internal", message: text }))} />;
}
