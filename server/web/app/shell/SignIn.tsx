import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { request, useResource } from "../api";
import { Form, Problem, TextField, useTitle } from "../ui";
import { forgeSignInLink } from "./me";

interface Methods {
  forges: string[];
  /** Why the last sign-in through a forge failed. */
  refusal: string | null;
}

/** The page for a browser that is not signed in. */
export function SignIn(): VNode {
  useTitle("Sign in");
  const [token, setToken] = useState("");
  const methods = useResource<Methods>(async () => (await request("get", "/auth/methods")).json(), [], []);
  const forges = methods.value?.forges ?? [];

  const signIn = async (): Promise<void> => {
    await request("post", "/auth/token", { body: { token } });
    location.reload();
  };
  return (
    <main class="alone">
      <div class="card sign-in">
        <img src="/app/icon.svg" alt="" />
        <h1>Sign in to rewarm</h1>
        <Problem error={methods.value?.refusal ?? methods.error} />
        {forges.map((forge) => (
          <a key={forge} class="button primary" href={forgeSignInLink(forge)}>
            Continue with {forge}
          </a>
        ))}
        <Form verb="Sign in" onSubmit={signIn}>
          <TextField
            label={forges.length > 0 ? "Or use a token" : "Token"}
            type="password"
            autocomplete="current-password"
            required
            autofocus
            value={token}
            onChange={setToken}
          />
        </Form>
        <p class="muted">
          An admin can give you one. The first is made on the host, with <code>rewarm token create NAME --admin</code>.
        </p>
      </div>
    </main>
  );
}
