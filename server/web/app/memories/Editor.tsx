/** The dialog that writes a new memory or corrects one. What is typed stays as a draft until it is saved or discarded. */

import type { VNode } from "preact";

import { type Api, hasCode, post } from "../api";
import { useDraft, useMe } from "../shell";
import { Button, Checkbox, FormDialog, Select, TextArea, TextField } from "../ui";
import { audienceOf, folderOf, type Folders, nameOf } from "./folders";
import { MemoryText } from "./MemoryText";

interface EditorProps {
  /** Absent for a new memory. */
  file?: string;
  kept: Api["MemoryInfo"][];
  folders: Folders;
  onChange: () => Promise<void>;
  onClose: () => void;
}

interface Draft {
  folder: string;
  /** Whose folder it goes in, if `folder` is `SOMEONE_ELSE`. */
  person: string;
  name: string;
  text: string;
  /** The text that it started from, or null for a new memory. */
  seen: string | null;
  /** A text that someone else has stored meanwhile, and that the writer has agreed to replace. */
  accepted?: string | null;
}

const SOMEONE_ELSE = "someone else";

function pathOf({ folder, person, name }: Draft): string {
  return `${folder === SOMEONE_ELSE ? `user/${person.trim()}` : folder}/${name.trim().replace(/\.md$/i, "")}.md`;
}

export function Editor({ file, kept, folders, onChange, onClose }: EditorProps): VNode {
  const textAt = (path?: string): string | null => kept.find((memory) => memory.file === path)?.text ?? null;
  const folder = folders.find(({ writable }) => writable)?.folder ?? "";
  const untouched: Draft = { folder, person: "", name: "", text: textAt(file) ?? "", seen: textAt(file) };
  const [draft, setDraft] = useDraft(`memory ${file ?? ""}`, untouched);
  const change = (fields: Partial<Draft>): void => setDraft({ ...draft, ...fields });

  const path = file ?? pathOf(draft);
  const present = textAt(path);
  const isAccepted = draft.accepted === present;

  const save = async (): Promise<void> => {
    if (!draft.text.trim()) throw new Error("The memory has no text.");
    const seen = { text: isAccepted ? present : draft.seen };
    try {
      await post("/v1/memories", { body: { file: path, text: draft.text, seen } });
    } catch (error) {
      if (!hasCode(error, "wrong_state")) throw error;
      await onChange();
      throw new Error("Nothing was saved, because the stored memory is not the one that you started from. See above.", {
        cause: error,
      });
    }
    onClose();
    setDraft(undefined);
    await onChange();
  };

  return (
    <FormDialog wide title={file ? `Edit ${nameOf(file)}` : "New memory"} verb="Save" onSubmit={save} onClose={onClose}>
      {file ? (
        <p class="muted">{audienceOf(folderOf(file), folders)} get it.</p>
      ) : (
        <Place draft={draft} folders={folders} change={change} />
      )}
      <TextArea
        label="Text"
        code
        required
        rows={10}
        autofocus={file !== undefined}
        value={draft.text}
        onChange={(text) => change({ text })}
        hint={
          <>
            Markdown. To give it only to prompts with certain words, start it with the three lines <code>---</code>,{" "}
            <code>when: [migration, schema]</code> and <code>---</code>.
          </>
        }
      />
      {present !== draft.seen && (
        <div class="memory memory-conflict">
          <strong>{conflictOf(file, present)}</strong>
          {present !== null && <MemoryText label="The stored text" text={present} />}
          <Checkbox
            label="Save mine anyway"
            value={isAccepted}
            onChange={(isOn) => change({ accepted: isOn ? present : undefined })}
          />
        </div>
      )}
      {draft !== untouched && (
        <div class="actions">
          <small>This draft is kept until you save it.</small>
          <Button small quiet onAct={() => setDraft(undefined)}>
            Discard draft
          </Button>
        </div>
      )}
    </FormDialog>
  );
}

function conflictOf(file: string | undefined, present: string | null): string {
  if (!file) return "There is a memory with this name already:";
  return present === null ? "This memory has been deleted meanwhile." : "This memory has been changed meanwhile, to:";
}

interface PlaceProps {
  draft: Draft;
  folders: Folders;
  change: (fields: Partial<Draft>) => void;
}

/** The fields that give a new memory its path. */
function Place({ draft, folders, change }: PlaceProps): VNode {
  const choices = folders
    .filter(({ writable }) => writable)
    .map(({ folder }) => ({ value: folder, label: audienceOf(folder, folders) }));
  if (useMe().admin) choices.push({ value: SOMEONE_ELSE, label: "Someone else's sessions" });
  return (
    <div class="memory-place">
      <Select label="For" choices={choices} value={draft.folder} onChange={(folder) => change({ folder })} />
      {draft.folder === SOMEONE_ELSE && (
        <TextField
          label="Their user name"
          code
          required
          pattern="[^.\/\s][^\/\s]*"
          value={draft.person}
          onChange={(person) => change({ person })}
        />
      )}
      <TextField
        label="Name"
        code
        required
        autofocus
        pattern="[^.\/\s][^\/]{0,99}"
        placeholder="commit-style"
        hint="Without a slash, or a dot at its start."
        value={draft.name}
        onChange={(name) => change({ name })}
      />
    </div>
  );
}
