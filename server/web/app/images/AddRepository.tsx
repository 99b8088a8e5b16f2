import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { post, remove } from "../api";
import { GitTokenFields, NO_TOKEN, storeGitToken } from "../secrets/GitToken";
import { decoded, href, navigate } from "../shell";
import { Button, Checkbox, FormDialog, Select, TextField } from "../ui";
import { type Entry, identityOf, sourceOf } from "./entries";
import { DEFAULT_INTERVAL, intervalChoices } from "./intervals";

interface RepositoryDialogProps {
  /** Those that exist. */
  entries: Entry[];
  /** A first build that failed, and that this one is to replace. */
  correcting?: Entry;
  onClose: () => void;
}

/** An address with `USER@` or `USER:TOKEN@` before its host. */
const WITH_CREDENTIALS = /^(https?:\/\/)([^/]+)@(.*)$/i;

export function RepositoryDialog({ entries, correcting, onClose }: RepositoryDialogProps): VNode {
  const [address, setAddress] = useState(correcting?.source ?? "");
  const [branch, setBranch] = useState(correcting?.reference ?? "");
  const [name, setName] = useState(correcting?.name ?? "");
  const [every, setEvery] = useState(correcting ? (correcting.schedule?.every ?? "") : DEFAULT_INTERVAL);
  const [isPrivate, setPrivate] = useState(false);
  const [credential, setCredential] = useState(NO_TOKEN);
  const repository = address.trim();
  const isOfWeb = /^https?:\/\//i.test(repository);

  // Credentials within an address would serve for one build only, so they move to where they are stored.
  const takeAddress = (text: string): void => {
    const [, scheme, login, rest] = WITH_CREDENTIALS.exec(text.trim()) ?? [];
    if (!login) return setAddress(text);
    const [user = "", ...token] = login.split(":").map(decoded);
    setCredential({ user, token: token.join(":") });
    setPrivate(true);
    setAddress(`${scheme}${rest}`);
  };

  const add = async (key: string): Promise<void> => {
    refuseIfAdded(entries, repository, name.trim());
    if (isPrivate && isOfWeb) await storeGitToken(repository, credential);
    if (correcting?.schedule) await remove("/v1/schedules/{image}", { path: { image: correcting.name } });
    const request = { source: sourceOf(repository), reference: branch.trim() || null, name: name.trim() || null };
    const started = await post("/v1/running-builds", { body: { ...request, every: every || null }, key });
    navigate(href("images", started.name), { replace: correcting !== undefined });
    if (correcting && correcting.name !== started.name) {
      await remove("/v1/failed-builds/{image}", { path: { image: correcting.name } });
    }
  };

  return (
    <FormDialog
      title={correcting ? "Change the repository" : "Add a repository"}
      verb={correcting ? "Build again" : "Add and build"}
      onSubmit={add}
      onClose={onClose}
    >
      <TextField
        label="Address"
        placeholder="https://git.example.com/team/app.git"
        hint={
          /^(ssh:|[^/]+@)/.test(repository)
            ? "An SSH address needs a key on the host. To give a token here, use the https:// address."
            : "What you would give to git clone."
        }
        code
        required
        autofocus
        value={address}
        onChange={takeAddress}
      />
      {isOfWeb && <Checkbox label="It is private" value={isPrivate} onChange={setPrivate} />}
      {isOfWeb && isPrivate && <GitTokenFields value={credential} onChange={setCredential} />}
      <div class="field-pair">
        <TextField label="Branch" placeholder="The default one" code value={branch} onChange={setBranch} />
        <TextField label="Image name" placeholder="The repository’s" code value={name} onChange={setName} />
      </div>
      <Select label="Look for new commits" choices={intervalChoices(every)} value={every} onChange={setEvery} />
    </FormDialog>
  );
}

/** Building under an image's name would move that image to another branch. */
function refuseIfAdded(entries: Entry[], repository: string, name: string): void {
  const isSame = (entry: Entry): boolean =>
    name ? entry.name === name : identityOf(entry.source) === identityOf(repository);
  const existing = entries.find((entry) => entry.image && isSame(entry));
  if (existing) throw new Error(`\`${existing.name}\` is an image of ${existing.source}. Give this one another name.`);
}

export function AddRepository({ entries }: { entries: Entry[] }): VNode {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <Button primary onAct={() => setOpen(true)}>
        Add a repository
      </Button>
      {isOpen && <RepositoryDialog entries={entries} onClose={() => setOpen(false)} />}
    </>
  );
}
