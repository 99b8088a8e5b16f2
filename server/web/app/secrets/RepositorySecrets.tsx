import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { all, useResource } from "../api";
import { identityOf, useEntries } from "../images/entries";
import { href, useQuery } from "../shell";
import { Badge, Button, ConfirmButton, Empty, Loaded, Section, Table, Time } from "../ui";
import { nameOf, SCOPES, type Secret, SecretDialog, setSecret } from "./SecretDialog";

const AFTER_REMOVAL = {
  sessions: "Sessions lose it at their next turn. Snapshots that hold it still do.",
  builds: "The next build is a clean one, without it.",
  git: "If the repository is private, its builds and its sessions’ pushes will need another credential.",
};

export function RepositorySecrets(): VNode {
  const secrets = useResource(() => all("/v1/secrets"), [], ["secrets", "settings"]);
  const entries = useEntries().value;
  const [wanted, setWanted] = useQuery("repository");
  const [dialog, setDialog] = useState<{ replacing?: Secret }>();
  const repositories = [...new Set([...(wanted ? [wanted] : []), ...(entries ?? []).map(({ source }) => source)])];

  const nameCell = (secret: Secret): VNode => (
    <>
      {secret.name ? <code>{secret.name}</code> : nameOf(secret)}{" "}
      {secret.is_unreadable && <Badge tone="bad">Unreadable: replace it</Badge>}
      <small>{secret.repository}</small>
    </>
  );
  const actionsCell = (secret: Secret): VNode => (
    <>
      <Button small aria-label={`Replace ${nameOf(secret)}`} onAct={() => setDialog({ replacing: secret })}>
        Replace
      </Button>
      <ConfirmButton
        small
        danger
        aria-label={`Remove ${nameOf(secret)}`}
        question={`Remove ${nameOf(secret)}?`}
        detail={`Its value cannot be brought back. ${AFTER_REMOVAL[secret.scope]}`}
        verb="Remove"
        onAct={() => setSecret(secret, null).then(secrets.reload)}
      >
        Remove
      </ConfirmButton>
    </>
  );
  const list = (every: Secret[]): VNode => {
    const rows = every.filter(({ repository }) => !wanted || identityOf(repository) === identityOf(wanted));
    if (rows.length === 0) {
      return (
        <div class="card">
          <Empty title={wanted ? `No secrets for ${wanted}` : "No secrets yet"}>
            {entries && repositories.length === 0 ? (
              <>
                A secret belongs to a repository, so <a href={href("images")}>add a repository</a> first.
              </>
            ) : (
              "A repository can have secrets for its sessions, for its builds, and for fetching it."
            )}
          </Empty>
        </div>
      );
    }
    return (
      <Table
        label="Secrets"
        rows={rows}
        rowKey={(secret) => `${secret.repository} ${secret.scope} ${secret.name}`}
        columns={[
          { name: "Secret", kind: "text", cell: nameCell },
          { name: "For", cell: (secret) => SCOPES[secret.scope].label },
          { name: "Set", cell: ({ updated }) => <Time at={updated} /> },
          { name: "Actions", kind: "actions", cell: actionsCell },
        ]}
      />
    );
  };
  const actions = (
    <>
      {wanted && <Button onAct={() => setWanted("")}>Show all repositories</Button>}
      {repositories.length > 0 && <Button onAct={() => setDialog({})}>Add a secret</Button>}
    </>
  );
  return (
    <Section title="Repositories" actions={actions}>
      <Loaded resource={secrets}>{list}</Loaded>
      {dialog && (
        <SecretDialog
          repositories={repositories}
          existing={secrets.value ?? []}
          replacing={dialog.replacing}
          onChange={secrets.reload}
          onClose={() => setDialog(undefined)}
        />
      )}
    </Section>
  );
}
