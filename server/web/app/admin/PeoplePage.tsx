/** Who can use this installation, what each has, and the tokens that let them in. */

import "./admin.css";

import type { VNode } from "preact";

import { all, type Api, post, useResource } from "../api";
import { href, useMe, useQuery } from "../shell";
import { type Column, ConfirmButton, counted, Empty, Heading, Loaded, notify, Section, Table } from "../ui";
import { NewToken } from "./NewToken";
import { matches, SearchField } from "./search";
import { Role, Tokens } from "./Tokens";

export function PeoplePage(): VNode {
  const [search, setSearch] = useQuery("q");
  const users = useResource((signal) => all("/v1/users", { signal }), [], ["tokens", "logins", "vms", "sessions"]);
  const tokens = useResource((signal) => all("/v1/tokens", { signal }), [], ["tokens"]);

  const people = (every: Api["UserInfo"][]): VNode => {
    const rows = every.filter(({ user }) => matches(search, user));
    if (every.length === 0) return <Empty title="Nobody has a name yet">Make a token for each person.</Empty>;
    if (rows.length === 0) return <Empty title="No name matches" />;
    return <Table label="People" rows={rows} rowKey={({ user }) => user} columns={COLUMNS} />;
  };
  return (
    <>
      <Heading title="People" intro="An admin can do everything. A member has only their own work and repositories.">
        <NewToken users={users.value ?? []} />
      </Heading>
      <div class="actions admin-filters">
        <SearchField placeholder="A name, or a token's id" value={search} onChange={setSearch} />
      </div>
      <Loaded resource={users}>{people}</Loaded>
      <Section title="Tokens">
        <Loaded resource={tokens}>
          {(every) => <Tokens tokens={every.filter(({ id, user }) => matches(search, id, user))} />}
        </Loaded>
      </Section>
    </>
  );
}

const COLUMNS: Column<Api["UserInfo"]>[] = [
  {
    name: "Name",
    kind: "text",
    cell: ({ user, forges }) => (
      <>
        <a href={href("audit", "", { user })} title="What they have done">
          {user}
        </a>
        {forges.length > 0 && <small>{forges.map((forge) => forge.replace(/^https?:\/\//, "")).join(", ")}</small>}
      </>
    ),
  },
  {
    name: "Role",
    cell: ({ admin, tokens }) => (tokens > 0 ? <Role isAdmin={admin} /> : <span class="muted">No token</span>),
  },
  { name: "Tokens", kind: "number", cell: ({ tokens }) => tokens },
  { name: "Browsers", kind: "number", cell: ({ browsers }) => browsers },
  { name: "Open sessions", kind: "number", cell: ({ sessions }) => sessions },
  { name: "Leased VMs", kind: "number", cell: ({ vms }) => vms },
  { name: "Actions", kind: "actions", cell: (person) => person.tokens > 0 && <SignOut person={person} /> },
];

function SignOut({ person: { user, tokens, forges } }: { person: Api["UserInfo"] }): VNode {
  const isOwn = useMe().user === user;
  const signOut = async (): Promise<void> => {
    const revoked = await post("/v1/users/{user}/sign-out", { path: { user } });
    notify(`Signed ${user} out, and revoked ${counted(revoked.length, "token")}.`);
  };
  const detail = [
    `This revokes ${counted(tokens, "token")}, so their browsers, programs, terminals and preview links stop working. Their sessions and VMs stay.`,
    forges.length > 0 &&
      "They can sign in again through their forge, for as long as the settings list them as a member of it.",
    isOwn && "That includes this browser.",
  ];
  return (
    <ConfirmButton
      small
      danger
      aria-label={`Sign out ${user} everywhere`}
      question={`Sign out ${user} everywhere?`}
      detail={detail.filter(Boolean).join(" ")}
      verb="Sign them out"
      onAct={signOut}
    >
      Sign out
    </ConfirmButton>
  );
}
