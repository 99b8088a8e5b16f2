import type { ComponentChildren, VNode } from "preact";

interface OutwardLinkProps {
  href: string;
  class?: string;
  children: ComponentChildren;
}

/** A link to another site, or only its text if the address is not of the web. */
export function OutwardLink({ href, class: own, children }: OutwardLinkProps): VNode {
  if (!/^https?:\/\//i.test(href)) return <span>{children}</span>;
  return (
    <a href={href} class={own} target="_blank" rel="noopener noreferrer">
      {children}
    </a>
  );
}
