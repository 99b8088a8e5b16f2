import type { VNode } from "preact";

import type { Api } from "../api";
import { useMe } from "../shell";
import { counted } from "../ui";
import { money } from "./money";

/** What a session has cost, with its unit, or that this is not known. It is nothing until a token has been spent. */
export function Cost({ session }: { session: Api["SessionInfo"] }): VNode | null {
  const me = useMe();
  const amounts = (session.earlier_costs ?? []).map(({ amount, currency }) => money(amount, currency));
  if (typeof session.cost === "number") amounts.push(money(session.cost, session.currency ?? me.currency));

  if (amounts.length === 0) {
    const hasSpent = Object.values(session.usage).some((tokens) => tokens > 0);
    const reason = "Its cost is not known, because the settings have no prices for its model.";
    return hasSpent ? <span title={reason}>model has no prices</span> : null;
  }
  if (session.unpriced_tokens > 0) amounts.push(`${counted(session.unpriced_tokens, "token")} without prices`);
  return <span>{amounts.join(" + ")}</span>;
}
