import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { type Api, post } from "../api";
import { identityOf, sourceOf } from "../images/entries";
import { Checkbox, FormDialog, notify, Select, TextArea, TextField } from "../ui";
import { GitTokenFields, NO_TOKEN, storeGitToken } from "./GitToken";

export type Secret = Api["SecretInfo"];
type Scope = Api["SecretScope"];

export const SCOPES: Record<Scope, { label: string; hint: string }> = {
  sessions: {
    label: "Sessions",
    hint: "A variable for the agent’s commands and the services, from each session’s next turn. Whoever may prompt a session can read it there.",
  },
  builds: {
    label: "Builds",
    hint: "A variable for the recipe’s setup and update steps. It is kept out of the image, and the next build is a clean one.",
  },
  git: { label: "Fetching and pushing", hint: "A token with which the host reaches a private repository." },
};

export function nameOf(secret: Pick<Secret, "name">): string {
  return secret.name || "Access token";
}

/** `null` removes it. */
export async function setSecret(
  secret: Pick<Secret, "repository" | "scope" | "name">,
  value: string | null,
): Promise<void> {
  const { repository, scope, name } = secret;
  await post("/v1/secrets", {
    body: { subject: { repository: { source: sourceOf(repository) } }, scope, name, value },
  });
}

interface SecretDialogProps {
  /** Those to choose from, the likeliest first. */
  repositories: string[];
  existing: Secret[];
  replacing?: Secret;
  onChange: () => Promise<void>;
  onClose: () => void;
}

export function SecretDialog({ repositories, existing, replacing, onChange, onClose }: SecretDialogProps): VNode {
  const [repository, setRepository] = useState(replacing?.repository ?? repositories[0] ?? "");
  const [scope, setScope] = useState(replacing?.scope ?? "sessions");
  const [name, setName] = useState(replacing?.name ?? "");
  const [value, setValue] = useState("");
  const [hasLines, setHasLines] = useState(false);
  const [token, setToken] = useState(NO_TOKEN);

  const secret = { repository, scope, name: scope === "git" ? "" : name.trim() };
  const isSame = (other: Secret): boolean =>
    identityOf(other.repository) === identityOf(repository) && other.scope === scope && other.name === secret.name;
  const save = async (): Promise<void> => {
    if (!replacing && existing.some(isSame)) {
      throw new Error(`${nameOf(secret)} is set already. To change it, choose Replace beside it.`);
    }
    await (scope === "git" ? storeGitToken(repository, token) : setSecret(secret, value));
    await onChange();
    notify(`${nameOf(secret)} is ${replacing ? "replaced" : "set"}.`);
  };
  const scopes = Object.entries(SCOPES).map(([key, { label }]) => ({ value: key as Scope, label }));
  const valueField = { label: "Value", hint: "It is not shown again.", required: true, value, onChange: setValue };

  return (
    <FormDialog
      title={replacing ? `Replace ${nameOf(replacing)}` : "Add a secret"}
      verb="Save"
      onSubmit={save}
      onClose={onClose}
    >
      {replacing ? (
        <p class="muted">
          {repository}. {SCOPES[scope].hint}
        </p>
      ) : (
        <>
          <Select label="Repository" choices={repositories} value={repository} onChange={setRepository} />
          <Select label="For" hint={SCOPES[scope].hint} choices={scopes} value={scope} onChange={setScope} />
          {scope !== "git" && (
            <TextField label="Name" placeholder="NPM_TOKEN" code required value={name} onChange={setName} />
          )}
        </>
      )}
      {scope === "git" ? (
        <GitTokenFields value={token} onChange={setToken} />
      ) : (
        <div
          class="form"
          onPaste={(event) => {
            // A field of one line would drop the line breaks of a key in PEM, and say nothing.
            const text = event.clipboardData?.getData("text") ?? "";
            if (hasLines || !text.trim().includes("\n")) return;
            event.preventDefault();
            setValue(text);
            setHasLines(true);
          }}
        >
          {hasLines ? (
            <TextArea code {...valueField} />
          ) : (
            <TextField type="password" autocomplete="new-password" {...valueField} />
          )}
          <Checkbox label="It has several lines" value={hasLines} onChange={setHasLines} />
        </div>
      )}
    </FormDialog>
  );
}
