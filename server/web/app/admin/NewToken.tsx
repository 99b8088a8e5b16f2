/** Making a token, and showing its secret this once. */

import type { VNode } from "preact";
import { useId, useRef, useState } from "preact/hooks";

import { type Api, post } from "../api";
import { Button, Checkbox, Dialog, FormDialog, TextField } from "../ui";

const USER_NAME = /^(?![.-])[\p{L}\p{N}._@+-]{1,64}$/u;

export function NewToken({ users }: { users: Api["UserInfo"][] }): VNode {
  const [isAsking, setAsking] = useState(false);
  const [issued, setIssued] = useState<Api["IssuedToken"]>();
  return (
    <>
      <Button primary onAct={() => setAsking(true)}>
        New token
      </Button>
      {isAsking && <Ask users={users} onIssued={setIssued} onClose={() => setAsking(false)} />}
      {issued && !isAsking && <Issued issued={issued} onClose={() => setIssued(undefined)} />}
    </>
  );
}

interface AskProps {
  users: Api["UserInfo"][];
  onIssued: (issued: Api["IssuedToken"]) => void;
  onClose: () => void;
}

function Ask({ users, onIssued, onClose }: AskProps): VNode {
  const names = useId();
  const [name, setName] = useState("");
  const [admin, setAdmin] = useState(false);
  const create = async (): Promise<void> => {
    // A token with no name is an admin's, so an empty one must never get through.
    const user = name.trim();
    if (!USER_NAME.test(user)) {
      throw new Error("A name has up to 64 letters, digits and . _ @ + -, and starts with neither a dot nor a hyphen.");
    }
    onIssued(await post("/v1/tokens", { body: { user, admin } }));
  };
  return (
    <FormDialog title="New token" verb="Make it" onSubmit={create} onClose={onClose}>
      <TextField
        label="Name"
        hint="Of the person or the program. Tokens with one name share its work."
        code
        required
        list={names}
        value={name}
        onChange={setName}
      />
      <datalist id={names}>
        {users.map(({ user }) => (
          <option key={user} value={user} />
        ))}
      </datalist>
      <Checkbox
        label="Admin"
        hint="It can then do everything, which includes reading this host's files."
        value={admin}
        onChange={setAdmin}
      />
    </FormDialog>
  );
}

function Issued({ issued, onClose }: { issued: Api["IssuedToken"]; onClose: () => void }): VNode {
  const field = useRef<HTMLInputElement>(null);
  const [isCopied, setCopied] = useState(false);
  const copy = (): void => {
    field.current?.select();
    // `navigator.clipboard` is missing over plain HTTP.
    setCopied(document.execCommand("copy"));
  };
  return (
    <Dialog title={`The token of ${issued.user}`} onClose={onClose} wide>
      <p>Copy it now. It cannot be shown again. It signs in to this app, and works for the API.</p>
      <div class="actions">
        <input
          ref={field}
          class="admin-secret grows"
          aria-label="The new token"
          readOnly
          value={issued.token}
          onFocus={({ currentTarget }) => currentTarget.select()}
        />
        <Button primary onAct={copy}>
          {isCopied ? "Copied" : "Copy"}
        </Button>
      </div>
    </Dialog>
  );
}
