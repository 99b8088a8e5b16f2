/** The parts that most pages are made of. */

import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect } from "preact/hooks";

import { isPassing } from "../api/errors";
import type { List, Resource } from "../api/resource";
import { Button } from "./Button";
import { Problem } from "./Problem";
import { Store, useStore } from "./store";

/** What stands before the tab's title on every page, such as a count of news. */
export const titlePrefix = new Store("");

/** Names the browser's tab. */
export function useTitle(title: string): void {
  const prefix = useStore(titlePrefix);
  useLayoutEffect(() => {
    document.title = `${prefix}${title} · rewarm`;
    return () => void (document.title = `${prefix}rewarm`);
  }, [prefix, title]);
}

interface HeadingProps {
  title: string;
  /** What the page is for. A phone has no room for it. */
  intro?: ComponentChildren;
  /** The state of what the page shows. */
  facts?: ComponentChildren;
  /** Its buttons. */
  children?: ComponentChildren;
}

export function Heading({ title, intro, facts, children }: HeadingProps): VNode {
  useTitle(title);
  return (
    <header class="heading">
      <div class="heading-text">
        <h1 title={title}>{title}</h1>
        {intro && <p class="wide">{intro}</p>}
        {facts && <p>{facts}</p>}
      </div>
      {children && <div class="actions">{children}</div>}
    </header>
  );
}

interface SectionProps {
  title: string;
  actions?: ComponentChildren;
  children: ComponentChildren;
}

export function Section({ title, actions, children }: SectionProps): VNode {
  return (
    <section>
      <div class="actions">
        <h2 class="grows">{title}</h2>
        {actions}
      </div>
      {children}
    </section>
  );
}

/** Stands where a list would be, and says how to fill it. */
export function Empty({ title, children }: { title: string; children?: ComponentChildren }): VNode {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <div>{children}</div>}
    </div>
  );
}

interface LoadedProps<T> {
  resource: Resource<T>;
  children: (value: T) => ComponentChildren;
}

/** A resource's value, or that it is loading, or why it cannot be had. */
export function Loaded<T>({ resource: { value, error, reload }, children }: LoadedProps<T>): VNode {
  // The banner tells of an outage, and the value is loaded again by itself.
  const isCovered = value !== undefined && isPassing(error);
  return (
    <>
      <Problem error={isCovered ? undefined : error}>
        <Button small onAct={reload}>
          Try again
        </Button>
      </Problem>
      {value !== undefined ? children(value) : !error && <p class="loading">Loading…</p>}
    </>
  );
}

export function ShowMore<T>({ list: { showMore } }: { list: List<T> }): VNode | null {
  if (!showMore) return null;
  return (
    <Button class="more" onAct={showMore}>
      Show more
    </Button>
  );
}
