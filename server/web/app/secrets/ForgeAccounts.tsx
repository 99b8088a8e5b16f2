import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { all, type Api, post, useResource } from "../api";
import { forgeSignInLink, nameOf, useMe } from "../shell";
import { Button, ConfirmButton, FormDialog, Loaded, Section, Table, TextField } from "../ui";

type Account = Api["ForgeAccount"];

interface ConnectDialogProps {
  /** Empty if it is still to be typed. */
  forge: string;
  onConnect: (forge: string, token: string) => Promise<void>;
  onClose: () => void;
}

function ConnectDialog({ forge, onConnect, onClose }: ConnectDialogProps): VNode {
  const [address, setAddress] = useState(forge);
  const [token, setToken] = useState("");
  return (
    <FormDialog
      title={`Connect ${forge || "another forge"}`}
      verb="Connect"
      onSubmit={() => onConnect(address.trim(), token.trim())}
      onClose={onClose}
    >
      {!forge && (
        <TextField
          label="Address"
          placeholder="https://git.example.com"
          hint="A GitHub Enterprise, Gitea or Forgejo server. Members will then need an account there to use its repositories."
          type="url"
          code
          required
          value={address}
          onChange={setAddress}
        />
      )}
      <TextField
        label="Your access token"
        hint="One that can read your profile, push branches and open pull requests. It is not shown again."
        type="password"
        autocomplete="new-password"
        required
        value={token}
        onChange={setToken}
      />
    </FormDialog>
  );
}

/** The accounts with which this person's sessions open pull requests. */
export function ForgeAccounts(): VNode {
  const me = useMe();
  const user = nameOf(me);
  const accounts = useResource(() => all("/v1/me/forges"), [], ["logins", "settings"]);
  const [connecting, setConnecting] = useState<string>();
  const connect = (forge: string, token: string): Promise<void> =>
    post("/v1/logins", { body: { user, forge, token } }).then(accounts.reload);

  const actionsCell = ({ url, profile, sign_in_name }: Account): VNode => {
    if (profile) {
      return (
        <>
          <Button small aria-label={`Replace the token for ${url}`} onAct={() => setConnecting(url)}>
            Replace the token
          </Button>
          <ConfirmButton
            small
            danger
            aria-label={`Disconnect ${url}`}
            question={`Disconnect ${url}?`}
            detail="rewarm forgets your token, and your sessions can no longer open pull requests there."
            verb="Disconnect"
            onAct={() => post("/v1/logouts", { body: { user, forge: url } }).then(accounts.reload)}
          >
            Disconnect
          </ConfirmButton>
        </>
      );
    }
    return sign_in_name ? (
      <a class="button small" href={forgeSignInLink(sign_in_name)} aria-label={`Connect ${url}`}>
        Connect
      </a>
    ) : (
      <Button small aria-label={`Connect ${url}`} onAct={() => setConnecting(url)}>
        Connect
      </Button>
    );
  };
  const another = me.admin && <Button onAct={() => setConnecting("")}>Connect another forge</Button>;
  return (
    <Section title="Your forge accounts" actions={another}>
      <p class="muted">Your sessions open pull requests as you.</p>
      <Loaded resource={accounts}>
        {(rows) => (
          <Table
            label="Your forge accounts"
            rows={rows}
            rowKey={({ url }) => url}
            columns={[
              { name: "Forge", kind: "text", cell: ({ url }) => url },
              { name: "Account", kind: "text", cell: ({ profile }) => profile?.login ?? "Not connected" },
              { name: "Actions", kind: "actions", cell: actionsCell },
            ]}
          />
        )}
      </Loaded>
      {connecting !== undefined && (
        <ConnectDialog forge={connecting} onConnect={connect} onClose={() => setConnecting(undefined)} />
      )}
    </Section>
  );
}
