import type { VNode } from "preact";

import { post, remove } from "../api";
import { href, navigate, useMe } from "../shell";
import { Button, ConfirmButton, notify } from "../ui";
import type { Entry } from "./entries";
import { RemoveImage } from "./RemoveImage";

export interface ActionProps {
  entry: Entry;
  /** Loads the page's state again. */
  onChange: () => Promise<void>;
}

/** A running build has the image to itself, so all else waits for its end. */
export function ImageActions({ entry, onChange }: ActionProps): VNode | null {
  const me = useMe();
  const { name, image, running, last, schedule } = entry;
  const path = { image: name };
  const rebuild = (clean: boolean, key: string): Promise<void> =>
    post("/v1/images/{image}/rebuild", { path, body: { clean }, key }).then(onChange);

  if (running) {
    if (!me.admin && running.user !== me.user) return null;
    return (
      <Button key="cancel" danger onAct={() => post("/v1/images/{image}/cancel", { path }).then(onChange)}>
        Cancel the build
      </Button>
    );
  }
  if (!me.admin) return null;
  if (!image) {
    const dismiss = async (): Promise<void> => {
      await remove("/v1/failed-builds/{image}", { path });
      notify(`Dismissed ${name}.`);
      navigate(href("images"), { replace: true });
    };
    return (
      <>
        {last && !schedule?.is_configured && (
          <ConfirmButton
            key="dismiss"
            question={`Dismiss ${name}?`}
            detail={`Its log${schedule ? " and its schedule are" : " is"} deleted. The repository’s secrets stay.`}
            verb="Dismiss"
            onAct={dismiss}
          >
            Dismiss
          </ConfirmButton>
        )}
        <Button key="retry" primary onAct={(key) => rebuild(false, key)}>
          {last ? "Retry" : "Build now"}
        </Button>
      </>
    );
  }
  return (
    <>
      <RemoveImage entry={entry} />
      <ConfirmButton
        question={`Rebuild ${name} from its base?`}
        detail="A clean build runs every step, even if nothing has changed. It has an admin’s rights, and so approves any private base, submodule or host that the recipe now names."
        verb="Rebuild"
        onAct={(key) => rebuild(true, key)}
      >
        Clean rebuild
      </ConfirmButton>
      {image.held && <Button onAct={() => post("/v1/images/{image}/release", { path }).then(onChange)}>Release</Button>}
      <Button primary onAct={(key) => rebuild(false, key)}>
        Rebuild
      </Button>
    </>
  );
}
