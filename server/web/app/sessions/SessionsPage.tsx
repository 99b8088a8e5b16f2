/** The list of sessions, and starting one. */

import "./list/list.css";

import type { VNode } from "preact";

import { all, type Api, get, type Paging, useList, useResource } from "../api";
import { FirstRun } from "../images/FirstRun";
import { href, useMe } from "../shell";
import { Empty, Heading, Loaded, repositoryName, ShowMore, Time, useStore } from "../ui";
import { Filters, useChosen } from "./list/Filters";
import { Starter } from "./list/Starter";
import { NotifyButton } from "./NotifyButton";
import { StatusBadge } from "./StatusBadge";
import { unread } from "./notifications";

function Row({ session, isUnread }: { session: Api["SessionInfo"]; isUnread: boolean }): VNode {
  const { id, title, repository, users, pull_request, status, active, updated } = session;
  const facts = [repositoryName(repository), users.join(", "), pull_request && `#${pull_request.number}`];
  return (
    <a class="row" href={href("sessions", id)}>
      <div class="grows">
        <strong class="clipped">{title}</strong>
        <small>
          <span class="clipped">{facts.filter(Boolean).join(" · ")}</span>·<Time at={active ?? updated} />
        </small>
      </div>
      {isUnread && <span class="unread" role="img" aria-label="A turn has ended since you looked" />}
      <StatusBadge status={status} />
    </a>
  );
}

function NoRepository(): VNode {
  return (
    <Empty title="No repository is ready">
      Sessions start from a repository's image.{" "}
      {useMe().admin ? (
        <a href={href("images")}>Add the first repository</a>
      ) : (
        "An admin can add one, or let you use one"
      )}
      .
    </Empty>
  );
}

export function SessionsPage(): VNode {
  const images = useResource((signal) => all("/v1/images", { signal }), [], ["images", "logins", "settings"]);
  const chosen = useChosen();
  const query = { ...chosen, order: "activity", children: false } as const;
  const loadPage = (paging: Paging, signal: AbortSignal): Promise<Api["SessionInfoPage"]> =>
    get("/v1/sessions", { query: { ...query, ...paging }, signal });
  const sessions = useList("sessions", loadPage, Object.values(chosen), ["sessions", "logins", "settings"]);
  const unreadIds = useStore(unread);
  const isFiltered = Object.values(chosen).some(Boolean);
  const isFirstRun = useMe().admin && !isFiltered && sessions.value?.length === 0;

  const list = (found: Api["SessionInfo"][]): VNode | false => {
    if (found.length > 0) {
      return (
        <div class="card session-rows">
          {found.map((session) => (
            <Row key={session.id} session={session} isUnread={unreadIds.includes(session.id)} />
          ))}
        </div>
      );
    }
    if (isFiltered) {
      return (
        <Empty title="No session matches">
          <a href={href("sessions")}>Show all sessions</a>
        </Empty>
      );
    }
    if (isFirstRun) return <FirstRun />;
    return (
      Boolean(images.value?.length) && (
        <Empty title="No sessions yet">
          Type above. A VM warms up while you write, with the app's services running.
        </Empty>
      )
    );
  };
  return (
    <>
      <Heading title="Sessions" intro="Describe a change, and get a verified pull request.">
        <NotifyButton />
      </Heading>
      <Loaded resource={images}>
        {(found) => (found.length > 0 ? <Starter images={found} /> : !isFirstRun && <NoRepository />)}
      </Loaded>
      {/* The list waits for what stands above it, which would otherwise push it away from under the pointer. */}
      {(images.value || Boolean(images.error)) && (
        <section aria-label="Sessions">
          <div hidden={!isFiltered && sessions.value?.length === 0}>
            <Filters images={images.value ?? []} sessions={sessions.value ?? []} />
          </div>
          <Loaded resource={sessions}>{list}</Loaded>
          <ShowMore list={sessions} />
        </section>
      )}
    </>
  );
}
