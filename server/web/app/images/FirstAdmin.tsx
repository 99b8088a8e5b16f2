import "./images.css";

import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { type Api, request } from "../api";
import { Button, Form, TextField } from "../ui";

/** What the sign-in page says while nobody can sign in yet. */
export function NewInstallation(): VNode {
  return (
    <p class="muted">
      Nobody has signed in here yet. To become the first admin, open the link in the daemon’s log. With the packaged
      service, <code>sudo journalctl -u rewarm | grep first-admin</code> shows it.
    </p>
  );
}

function Steps({ code }: { code: string }): VNode {
  const [name, setName] = useState("");
  const [issued, setIssued] = useState<Api["IssuedToken"]>();
  const create = async (): Promise<void> => {
    const answer = await request("post", "/auth/first-admin", { body: { code, name: name.trim() } });
    setIssued(await answer.json());
  };
  if (issued) {
    return (
      <>
        <h1>Keep your token</h1>
        <p>You are signed in for 14 days. After that, and in another browser, you need this. It is not shown again.</p>
        <code class="first-token">{issued.token}</code>
        <Button primary onAct={() => location.replace("/")}>
          I have saved it
        </Button>
      </>
    );
  }
  return (
    <>
      <h1>Welcome to rewarm</h1>
      <Form verb="Become the first admin" onSubmit={create}>
        <TextField
          label="Your user name"
          hint="Others see it beside your prompts."
          code
          required
          autofocus
          value={name}
          onChange={setName}
        />
      </Form>
    </>
  );
}

/** The page that the link from the daemon's log opens. */
export function FirstAdmin({ code }: { code: string }): VNode {
  return (
    <main class="alone">
      <div class="card sign-in">
        <img src="/app/icon.svg" alt="" />
        <Steps code={code} />
      </div>
    </main>
  );
}
