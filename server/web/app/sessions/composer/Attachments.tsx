/** A draft's pictures. */

import type { VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

import { Button } from "../../ui";
import type { OpenDraft } from "./draft";
import { draw } from "./pictures";

const THUMBNAIL_PX = 256;

/** It is drawn, because the content policy loads pictures only from the daemon. */
function Thumbnail({ picture, name }: { picture: Blob; name: string }): VNode {
  const canvas = useRef<HTMLCanvasElement>(null);
  useLayoutEffect(() => {
    let isWanted = true;
    const show = (bitmap: ImageBitmap): void => {
      if (isWanted && canvas.current) draw(bitmap, canvas.current, THUMBNAIL_PX);
      bitmap.close();
    };
    // Sending says so if the picture has become unreadable.
    createImageBitmap(picture).then(show, () => undefined);
    return () => void (isWanted = false);
  }, [picture]);
  return <canvas ref={canvas} role="img" aria-label={name} />;
}

export function Attachments({ draft: { pictures, changePictures } }: { draft: OpenDraft }): VNode | null {
  if (pictures.length === 0) return null;
  return (
    <ul class="attachments" aria-label="Pictures">
      {pictures.map((picture, index) => (
        <li key={picture}>
          <Thumbnail picture={picture} name={`Picture ${index + 1}`} />
          <Button
            small
            aria-label={`Remove picture ${index + 1}`}
            onAct={() => changePictures((all) => all.filter((each) => each !== picture))}
          >
            ×
          </Button>
        </li>
      ))}
    </ul>
  );
}
