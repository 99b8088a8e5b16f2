import type { VNode } from "preact";
import { useErrorBoundary, useLayoutEffect, useRef } from "preact/hooks";

import { Button, Heading, Problem } from "../ui";
import { useMe } from "./me";
import { href, type Route } from "./router";
import { keepScrollPosition } from "./scrolling";
import { pathOf, SECTIONS } from "./sections";

function DeadEnd({ title, reason }: { title: string; reason: string }): VNode {
  return (
    <>
      <Heading title={title} />
      <p>
        {reason} <a href={href("sessions")}>Go to the sessions</a>.
      </p>
    </>
  );
}

function Page({ route }: { route: Route }): VNode {
  const me = useMe();
  const section = SECTIONS.find((each) => pathOf(each) === route.section);
  if (section?.isForAdmins && !me.admin) return <DeadEnd title={section.name} reason="This page is for admins." />;
  if (section && !route.id) return <section.list />;
  if (section?.one) return <section.one id={route.id} />;
  return <DeadEnd title="No such page" reason="The address may be mistyped." />;
}

/** The page that the address names. */
export function Main({ route }: { route: Route }): VNode {
  const element = useRef<HTMLElement>(null);
  const [fault] = useErrorBoundary((error) => reportError(error));

  useLayoutEffect(() => {
    // Keys scroll only what has the focus. A page may have given it to a field already.
    if (!element.current?.contains(document.activeElement)) element.current?.focus();
  }, []);
  useLayoutEffect(
    () => (element.current ? keepScrollPosition(element.current, route.entry) : undefined),
    [route.entry],
  );

  return (
    <main ref={element} tabIndex={0}>
      {fault ? (
        <Problem error={`This page has failed: ${String(fault)}`}>
          <Button small onAct={() => location.reload()}>
            Reload
          </Button>
        </Problem>
      ) : (
        <Page route={route} />
      )}
    </main>
  );
}
