/** The token with which the host fetches a private repository, and pushes its sessions' branches. */

import type { VNode } from "preact";

import { post } from "../api";
import { sourceOf } from "../images/entries";
import { TextField } from "../ui";

export interface GitToken {
  token: string;
  /** Empty for a server that takes any. */
  user: string;
}

export const NO_TOKEN: GitToken = { token: "", user: "" };

export async function storeGitToken(repository: string, { token, user }: GitToken): Promise<void> {
  const value = user.trim() ? `${user.trim()}:${token.trim()}` : token.trim();
  await post("/v1/secrets", {
    body: { subject: { repository: { source: sourceOf(repository) } }, scope: "git", value },
  });
}

export function GitTokenFields({ value, onChange }: { value: GitToken; onChange: (value: GitToken) => void }): VNode {
  return (
    <>
      <TextField
        label="Access token"
        hint="One that can read the repository and, for sessions’ branches, write to it. It is stored encrypted and no VM gets it, but it serves every member who may use the image."
        type="password"
        autocomplete="new-password"
        required
        value={value.token}
        onChange={(token) => onChange({ ...value, token })}
      />
      <TextField
        label="User name"
        hint="Only if the token comes with one, as a deploy token does."
        code
        value={value.user}
        onChange={(user) => onChange({ ...value, user })}
      />
    </>
  );
}
