import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { type Api, post } from "../api";
import { GitTokenFields, NO_TOKEN, storeGitToken } from "../secrets/GitToken";
import { useMe } from "../shell";
import { Button, classes, FormDialog, Message, Time } from "../ui";
import { RepositoryDialog } from "./AddRepository";
import { useEntries } from "./entries";
import type { ActionProps } from "./ImageActions";

const FETCH_FAILURE = /^cannot fetch /;

/** What to do on this page, by the start or a part of the daemon's message. The first that matches counts. */
const ADVICE: [sign: RegExp, advice: string][] = [
  [FETCH_FAILURE, "Check the address. If the repository is private, give it a token that can read it."],
  [/has no branch, tag or commit named/, "Push that branch, or change to another."],
  [/has no committed files|is not in a git repository/, "Push a commit to it, and build again."],
  [/allow it with a clean build/, "Read the recipe. If it may use that, choose Clean rebuild."],
  [/^the build secret/, "Correct it on the Secrets page, and build again."],
  [/^the disk has /, "Remove images, VMs or sessions that are no longer needed, and build again."],
  [
    /failed with status|^service |\[build\] timeout/,
    "Push a fix to the repository, and build again. If the step needs a secret, give one for builds on the Secrets page.",
  ],
  [/rewarm\.toml|devcontainer\.json/, "Correct the recipe in the repository, push it, and build again."],
];

/** The message without the end of the log, which the page has in full, and without advice for a shell. */
function causeOf(error: string): string {
  const cause = error
    .replace(/; its log ends:\n[^]*?(\nThe likely fix: [^\n]*)?$/, ".$1")
    .replace(/; check the URL, and that git reaches it without a prompt:/, ":")
    .replace(/; run `git [^`]*` there/, ".");
  return /^[a-z]+ /.test(cause) ? cause.charAt(0).toUpperCase() + cause.slice(1) : cause;
}

function TokenDialog({ entry, onChange, onClose }: ActionProps & { onClose: () => void }): VNode {
  const [credential, setCredential] = useState(NO_TOKEN);
  const save = async (key: string): Promise<void> => {
    await storeGitToken(entry.source, credential);
    await post("/v1/images/{image}/rebuild", { path: { image: entry.name }, body: {}, key });
    await onChange();
  };
  return (
    <FormDialog title="Give the repository a token" verb="Save and build" onSubmit={save} onClose={onClose}>
      <GitTokenFields value={credential} onChange={setCredential} />
    </FormDialog>
  );
}

function Correction({ entry, onClose }: Pick<ActionProps, "entry"> & { onClose: () => void }): VNode | null {
  const entries = useEntries().value;
  return entries ? <RepositoryDialog entries={entries} correcting={entry} onClose={onClose} /> : null;
}

/** Why the latest build did not finish, and what can be done about it. */
export function Failure({ entry, attempt, onChange }: ActionProps & { attempt: Api["Attempt"] }): VNode {
  const { admin } = useMe();
  const [dialog, setDialog] = useState<"token" | "correction">();
  const close = (): void => setDialog(undefined);
  const error = attempt.error ?? "";
  const hasFailed = attempt.outcome === "failed";
  const advice = admin ? ADVICE.find(([sign]) => sign.test(error))?.[1] : "An admin can build it again.";
  const takesToken = admin && FETCH_FAILURE.test(error) && /^https?:/i.test(entry.source);
  const isCorrectable = admin && !entry.image && !entry.schedule?.is_configured;

  return (
    <section class={classes("card padded build-failure", hasFailed && "bad")} aria-label="The last build">
      <p>
        <strong>
          {hasFailed ? "The build failed" : `The build was ${attempt.outcome}`} <Time at={attempt.time} />
          {hasFailed && attempt.failures > 1 && `, ${attempt.failures} times in a row`}.
        </strong>{" "}
        {entry.image && `VMs go on starting from generation ${entry.image.generation}.`}
      </p>
      {attempt.outcome !== "cancelled" && (
        <p>
          <Message text={causeOf(error)} />
        </p>
      )}
      {advice && <p>{advice}</p>}
      {(takesToken || isCorrectable) && (
        <div class="actions">
          {takesToken && <Button onAct={() => setDialog("token")}>Give it a token</Button>}
          {isCorrectable && <Button onAct={() => setDialog("correction")}>Change the address or the branch</Button>}
        </div>
      )}
      {dialog === "token" && <TokenDialog entry={entry} onChange={onChange} onClose={close} />}
      {dialog === "correction" && <Correction entry={entry} onClose={close} />}
    </section>
  );
}
