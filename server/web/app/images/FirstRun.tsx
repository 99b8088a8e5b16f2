import "./images.css";

import type { ComponentChildren, VNode } from "preact";

import { get, useResource } from "../api";
import { defaultModel, isUsable, useModelSetup } from "../secrets/model-setup";
import { href } from "../shell";
import { classes } from "../ui";
import { AddRepository } from "./AddRepository";
import { useEntries } from "./entries";
import { State } from "./State";

interface StepProps {
  title: string;
  isDone: boolean;
  /** Its button or its link. */
  action?: ComponentChildren;
  children: ComponentChildren;
}

function Step({ title, isDone, action, children }: StepProps): VNode {
  return (
    <li class={classes(isDone && "done")}>
      <div class="grows">
        <strong>{title}</strong>
        {isDone && <span class="unseen"> (done)</span>}
        <div class="muted">{children}</div>
      </div>
      {action}
    </li>
  );
}

/** Leads an admin from an empty installation to its first session. */
export function FirstRun(): VNode | null {
  const entries = useEntries().value;
  const setup = useModelSetup().value;
  const secrets = useResource(() => get("/v1/secrets"), [], ["secrets"]).value;
  if (!entries || !setup || !secrets) return null;

  const first = entries.find(({ image }) => image) ?? entries[0];
  const model = defaultModel(setup);
  const hasModel = model !== undefined && isUsable(setup, model);
  const isReady = hasModel && first?.image !== undefined;
  return (
    <section class="card first-run" aria-label="Set up rewarm">
      <h2>Set up rewarm</h2>
      <ol>
        <Step
          title="Add a repository"
          isDone={first?.image !== undefined}
          action={!first && <AddRepository entries={entries} />}
        >
          {first ? (
            <>
              <a href={href("images", first.name)}>{first.name}</a> <State entry={first} />
            </>
          ) : (
            "rewarm builds a VM of it, with its tools installed and its services running."
          )}
        </Step>
        <Step
          title="Give it secrets, if it needs any"
          isDone={secrets.items.some(({ scope }) => scope !== "git")}
          action={
            first && (
              <a class="button" href={href("secrets", "", { repository: first.source })}>
                Set secrets
              </a>
            )
          }
        >
          Such as a token for a package registry, or a key that its tests use.
        </Step>
        <Step
          title="Connect a model"
          isDone={hasModel}
          action={
            !hasModel && (
              <a class={classes("button", first && "primary")} href={href("secrets")}>
                Connect a model
              </a>
            )
          }
        >
          {hasModel ? <code>{model}</code> : "Anthropic’s, OpenAI’s, or one on a compatible server."}
        </Step>
        <Step title="Start a session" isDone={false}>
          {isReady ? "Write what to change in the prompt box, and send it." : "Once there are an image and a model."}
        </Step>
      </ol>
    </section>
  );
}
