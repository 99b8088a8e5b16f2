/** The conversation as it grows. Only the parts that have come near the screen are built. */

import "./transcript.css";

import type { RefObject, VNode } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

import { Button, classes, type Store, useStore } from "../../ui";
import { Entry } from "./Entry";
import { LiveReply } from "./Reply";
import { isUndone, type Item, type Timeline } from "./timeline";

/** Within this distance of the end, the transcript scrolls along with what is added. */
const NEAR_THE_END_PX = 40;
const BUILD_AHEAD = "1500px";

interface TranscriptProps {
  timeline: Timeline;
  /** Whether it scrolls along. Setting that scrolls it to the end. */
  followsEnd: Store<boolean>;
}

export function Transcript({ timeline, followsEnd }: TranscriptProps): VNode {
  const scroller = useRef<HTMLDivElement>(null);
  const isFollowing = useStore(followsEnd);

  useLayoutEffect(() => {
    const element = scroller.current;
    if (!element?.firstElementChild) return;
    let lastTop = 0;
    const keepAtEnd = (): void => {
      if (!followsEnd.value) return;
      element.scrollTop = element.scrollHeight;
      lastTop = element.scrollTop;
    };
    element.onscroll = () => {
      const { scrollTop, scrollHeight, clientHeight } = element;
      const distance = scrollHeight - scrollTop - clientHeight;
      // Growth below must not be taken for the person leaving the end.
      const follows = scrollTop < lastTop ? distance < 2 : followsEnd.value || distance < NEAR_THE_END_PX;
      lastTop = scrollTop;
      if (follows !== followsEnd.value) followsEnd.set(follows);
    };
    const sizes = new ResizeObserver(keepAtEnd);
    sizes.observe(element);
    sizes.observe(element.firstElementChild);
    const unsubscribe = followsEnd.subscribe(keepAtEnd);
    return () => {
      sizes.disconnect();
      unsubscribe();
    };
  }, [followsEnd]);

  return (
    <div class="transcript-frame">
      <div ref={scroller} class="transcript" role="log" aria-label="Transcript" tabIndex={0} data-scroller>
        <div class="transcript-content">
          {timeline.parts.map((items, index) => (
            <Part
              key={index}
              items={items}
              timeline={timeline}
              scroller={scroller}
              isAtEnd={index >= timeline.parts.length - 2}
            />
          ))}
          <LiveReply timeline={timeline} />
        </div>
      </div>
      {!isFollowing && (
        <Button small class="to-the-end" onAct={() => followsEnd.set(true)}>
          Go to the end
        </Button>
      )}
    </div>
  );
}

interface PartProps {
  items: readonly Item[];
  timeline: Timeline;
  scroller: RefObject<HTMLElement | null>;
  isAtEnd: boolean;
}

function Part({ items, timeline, scroller, isAtEnd }: PartProps): VNode {
  const element = useRef<HTMLDivElement>(null);
  const [isBuilt, setBuilt] = useState(isAtEnd);

  useLayoutEffect(() => {
    if (isBuilt || !element.current) return;
    const nearness = new IntersectionObserver((seen) => seen.some((each) => each.isIntersecting) && setBuilt(true), {
      root: scroller.current,
      rootMargin: BUILD_AHEAD,
    });
    nearness.observe(element.current);
    return () => nearness.disconnect();
  }, [isBuilt, scroller]);

  const { undone, latestEnding } = timeline;
  const rows = (): VNode[] =>
    items.map((item, index) => (
      <Row
        key={index}
        item={item}
        timeline={timeline}
        undone={isUndone(item.position, undone)}
        isLatestEnding={item.position === latestEnding}
      />
    ));
  return (
    <div ref={element} class={classes(!isBuilt && "unbuilt")}>
      {isBuilt && rows()}
    </div>
  );
}

/** An entry, which is rendered again only if it has changed. */
function Row({ item, timeline, undone, isLatestEnding }: Parameters<typeof Entry>[0]): VNode {
  return useMemo(
    () => (
      <div class={classes("entry", undone && "undone")}>
        <Entry item={item} timeline={timeline} undone={undone} isLatestEnding={isLatestEnding} />
      </div>
    ),
    [item, timeline, undone, isLatestEnding],
  );
}
