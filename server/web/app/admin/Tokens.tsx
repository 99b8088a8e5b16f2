import type { VNode } from "preact";

import { type Api, remove } from "../api";
import { href } from "../shell";
import { Badge, type Column, ConfirmButton, counted, Empty, notify, Table, Time } from "../ui";

type Token = Api["ListedToken"];

/** Tokens, the newest first. */
export function Tokens({ tokens }: { tokens: Token[] }): VNode {
  if (tokens.length === 0) return <Empty title="No token matches" />;
  return <Table label="Tokens" rows={tokens.toReversed()} rowKey={({ id }) => id} columns={COLUMNS} />;
}

export function Role({ isAdmin }: { isAdmin: boolean }): VNode {
  return isAdmin ? <Badge tone="merged">Admin</Badge> : <Badge>Member</Badge>;
}

const COLUMNS: Column<Token>[] = [
  {
    name: "Token",
    cell: ({ id }) => (
      <a href={href("audit", "", { q: id })} title="What was done with it">
        <code>{id}</code>
      </a>
    ),
  },
  { name: "Whose", kind: "text", cell: ({ user }) => user ?? <span class="muted">No name</span> },
  { name: "Role", cell: ({ admin }) => <Role isAdmin={admin} /> },
  { name: "Signed in", cell: browsersOf },
  { name: "Made", cell: ({ created }) => <Time at={created} /> },
  { name: "Actions", kind: "actions", cell: (token) => <Revoke token={token} /> },
];

function browsersOf({ current, browsers, from_sign_in }: Token): string {
  if (current) return browsers > 1 ? `This browser and ${browsers - 1} more` : "This browser";
  if (from_sign_in) return "Through a forge";
  return browsers > 0 ? counted(browsers, "browser") : "";
}

function Revoke({ token: { id, user, current } }: { token: Token }): VNode {
  const revoke = async (): Promise<void> => {
    await remove("/v1/tokens/{token}", { path: { token: id } });
    notify(`Revoked ${id}.`);
  };
  const effect = "Every browser, program, terminal and preview link that uses it stops working.";
  return (
    <ConfirmButton
      small
      danger
      aria-label={`Revoke ${id}`}
      question={user ? `Revoke this token of ${user}?` : "Revoke this token?"}
      detail={current ? `${effect} You are signed in with it, and will need another.` : effect}
      verb="Revoke it"
      onAct={revoke}
    >
      Revoke
    </ConfirmButton>
  );
}
