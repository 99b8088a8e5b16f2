import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { request, useResource } from "../api";
import { FirstAdmin, NewInstallation } from "../images/FirstAdmin";
import { Form, Problem, TextField, useTitle } from "../ui";
import { forgeSignInLink } from "./me";
import { useRoute } from "./router";

interface Methods {
  forges: string[];
  /** Whether nobody can sign in yet. */
  is_new: boolean;
  /** Why the last sign-in through a forge failed. */
  refusal: string | null;
}

/** The page for a browser that is not signed in. */
export function SignIn(): VNode {
  useTitle("Sign in");
  const [token, setToken] = useState("");
  const methods = useResource<Methods>(async () => (await request("get", "/auth/methods")).json(), [], []);
  const forges = methods.value?.forges ?? [];

  const route = useRoute();
  if (route.section === "first-admin" && methods.value?.is_new) return <FirstAdmin code={route.id} />;

  const signIn = async (): Promise<void> => {
    await request("post", "/auth/token", { body: { token } });
    if (route.section === "first-admin") history.replaceState(null, "", "/");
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
        {methods.value?.is_new ? <NewInstallation /> : <p class="muted">An admin can give you one.</p>}
      </div>
    </main>
  );
}
