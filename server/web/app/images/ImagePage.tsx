import "./images.css";

import type { VNode } from "preact";

import { href, useMe, useQuery } from "../shell";
import { Heading, Loaded, Time } from "../ui";
import { Branch } from "./Branch";
import { BuildLog } from "./BuildLog";
import { type Entry, unfinished, useEntry } from "./entries";
import { Failure } from "./Failure";
import { Generations } from "./Generations";
import { ImageActions } from "./ImageActions";
import { Schedule } from "./Schedule";
import { State } from "./State";

function Facts({ entry, onChange }: { entry: Entry; onChange: () => Promise<void> }): VNode {
  const { admin } = useMe();
  const { source, reference, image, last } = entry;
  return (
    <dl class="card padded image-facts">
      <dt>Repository</dt>
      <dd>
        {source}
        {admin && (
          <>
            {" · "}
            <a href={href("secrets", "", { repository: source })}>Its secrets</a>
          </>
        )}
      </dd>
      {(reference || image) && (
        <>
          <dt>Branch</dt>
          <dd>
            <Branch entry={entry} onChange={onChange} />
          </dd>
        </>
      )}
      {image && (
        <>
          <dt>Last up to date</dt>
          <dd>
            <Time at={image.fresh} />
            {!image.held && last?.outcome === "unchanged" && ", when a check found that nothing had changed"}
          </dd>
        </>
      )}
      {admin && (
        <>
          <dt>Schedule</dt>
          <dd>
            <Schedule entry={entry} onChange={onChange} />
          </dd>
        </>
      )}
    </dl>
  );
}

export function ImagePage({ id }: { id: string }): VNode {
  const resource = useEntry(id);
  const [chosenLog, chooseLog] = useQuery("log");
  // After an action, the log to see is that of the build which the state names.
  const onChange = (): Promise<void> => {
    chooseLog("");
    return resource.reload();
  };
  return (
    <>
      <Heading title={id} facts={resource.value && <State entry={resource.value} />}>
        {resource.value && <ImageActions entry={resource.value} onChange={onChange} />}
      </Heading>
      <Loaded resource={resource}>
        {(entry) => {
          const attempt = entry.running ? undefined : unfinished(entry.last);
          return (
            <>
              {attempt && <Failure entry={entry} attempt={attempt} onChange={onChange} />}
              <Facts entry={entry} onChange={resource.reload} />
              <BuildLog entry={entry} chosen={Number(chosenLog)} onChoose={chooseLog} />
              {entry.image && <Generations entry={entry} image={entry.image} onLog={chooseLog} onChange={onChange} />}
            </>
          );
        }}
      </Loaded>
    </>
  );
}
