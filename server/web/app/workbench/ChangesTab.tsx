/** All that a session has changed, file by file. */

import "./changes.css";

import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { type Api, get, request, useResource } from "../api";
import { takesPrompts } from "../sessions/context";
import { Button, counted, Empty, Loaded } from "../ui";
import { ChangedFile, Counts } from "./ChangedFile";
import { milestoneOf, type TabProps, useWhileShown } from "./tab";

/** Files start folded once this many lines are open above them, and so does a longer one. */
const OPEN_LINES = 1500;
const FILES_AT_ONCE = 300;

interface ChangesTabProps extends TabProps {
  onPrompt: (text: string) => void;
}

export function ChangesTab(tab: ChangesTabProps): VNode {
  const [isAsked, setAsked] = useState(tab.session.state !== "closed");
  if (isAsked) return <Changes {...tab} />;
  return (
    <Empty title="This session is closed">
      <p>Reading its changes takes a VM for a moment.</p>
      <div class="actions workbench-choices">
        <Button onAct={() => setAsked(true)}>Show the changes</Button>
      </div>
    </Empty>
  );
}

function Changes({ session, isShown, onPrompt }: ChangesTabProps): VNode {
  const path = { session: session.id };
  // Closing changes no file, and reading them afterwards would restore a VM.
  const isFollowing = isShown && session.state !== "closed";
  const milestone = useWhileShown(milestoneOf(session), isFollowing);
  const changes = useResource(
    (signal) => get("/v1/sessions/{session}/changed-files", { path, signal }),
    [milestone],
    [],
  );
  const files = changes.value?.files ?? [];
  const mayComment = takesPrompts(session);

  const download = async (): Promise<void> => {
    const patch = await (await request("post", "/v1/sessions/{session}/diff", { path })).blob();
    const href = URL.createObjectURL(patch);
    Object.assign(document.createElement("a"), { href, download: `${session.id}.patch` }).click();
    URL.revokeObjectURL(href);
  };
  const sum = (side: keyof Api["ChangedLines"]): number =>
    files.reduce((all, file) => all + (file.lines?.[side] ?? 0), 0);
  return (
    <>
      <div class="workbench-bar">
        <span class="grows">
          {changes.value && counted(files.length + changes.value.unlisted, "file")}
          {files.length > 0 && !changes.value?.unlisted && <Counts added={sum("added")} removed={sum("removed")} />}
        </span>
        {files.length > 0 && mayComment && <span class="muted wide">Click a line's number to comment</span>}
        {files.length > 0 && (
          <Button small quiet onAct={download}>
            Download
          </Button>
        )}
        <Button small onAct={changes.reload}>
          Refresh
        </Button>
      </div>
      <div class="changes scrolls">
        <Loaded resource={changes}>
          {(value) => <Files session={session.id} changes={value} onPrompt={mayComment ? onPrompt : undefined} />}
        </Loaded>
      </div>
    </>
  );
}

interface FilesProps {
  session: string;
  changes: Api["ChangedFiles"];
  onPrompt: ((text: string) => void) | undefined;
}

function Files({ session, changes: { files, unlisted }, onPrompt }: FilesProps): VNode {
  const [shown, setShown] = useState(FILES_AT_ONCE);
  if (files.length === 0) {
    return <Empty title="Nothing has changed yet">All that the session edits shows here, committed or not.</Empty>;
  }
  const open = filesToOpen(files.slice(0, shown));
  return (
    <>
      {files.slice(0, shown).map((file) => (
        <ChangedFile key={file.path} session={session} file={file} startsOpen={open.has(file)} onPrompt={onPrompt} />
      ))}
      {files.length > shown ? (
        <Button class="more" onAct={() => setShown(shown + FILES_AT_ONCE)}>
          Show more files
        </Button>
      ) : (
        unlisted > 0 && <p class="changes-note">The download has {counted(unlisted, "more file")}.</p>
      )}
    </>
  );
}

function filesToOpen(files: Api["ChangedFile"][]): Set<Api["ChangedFile"]> {
  const open = new Set<Api["ChangedFile"]>();
  let room = OPEN_LINES;
  for (const file of files) {
    // A very long line counts as the rows that it fills.
    const lines = Math.max(file.hunks?.split("\n", room + 1).length ?? 1, Math.ceil((file.hunks?.length ?? 0) / 200));
    if (lines > room) continue;
    room -= lines;
    open.add(file);
  }
  return open;
}
