/** The memories that sessions get. */

import type { VNode } from "preact";

import { type Api, post } from "../api";
import { useMe, useQuery } from "../shell";
import { Button, ConfirmButton, Empty, notify, Section, TextField } from "../ui";
import { audienceOf, folderOf, type Folders, nameOf } from "./folders";
import { MemoryText } from "./MemoryText";

interface Shared {
  folders: Folders;
  onEdit: (file: string) => void;
  onChange: () => Promise<void>;
}

export function Kept({ memories, ...shared }: Shared & { memories: Api["MemoryInfo"][] }): VNode {
  const [search, setSearch] = useQuery("search");
  const words = search.toLowerCase().split(/\s+/);
  const found = memories.filter(({ file, text }) => {
    const all = `${file} ${audienceOf(folderOf(file), shared.folders)} ${text}`.toLowerCase();
    return words.every((word) => all.includes(word));
  });
  const field = (
    <TextField
      type="search"
      label="Search memories"
      hideLabel
      placeholder="Search"
      value={search}
      onChange={setSearch}
    />
  );
  return (
    <Section title="Kept" actions={memories.length > 0 && field}>
      {found.map((memory) => (
        <Memory key={memory.file} memory={memory} {...shared} />
      ))}
      {memories.length === 0 && (
        <Empty title="No memories yet">Write down what you would otherwise repeat in every prompt.</Empty>
      )}
      {memories.length > 0 && found.length === 0 && <Empty title="No memory has those words" />}
    </Section>
  );
}

function Memory({ memory, folders, onEdit, onChange }: Shared & { memory: Api["MemoryInfo"] }): VNode {
  const { file, text = null } = memory;
  const name = nameOf(file);
  const audience = audienceOf(folderOf(file), folders);
  const mayChange = useMe().admin || folders.some(({ folder, writable }) => writable && folder === folderOf(file));

  const replace = (old: string | null, next: string | null): Promise<unknown> =>
    post("/v1/memories", { body: { file, text: next, seen: { text: old } } }).finally(onChange);
  const remove = async (): Promise<void> => {
    await replace(text, null);
    notify(`Deleted ${name}.`, { undo: () => replace(null, text) });
  };
  return (
    <article class="card padded memory" aria-label={name}>
      <div class="actions">
        <h3 title={file}>{name}</h3>
        <small class="grows">{audience}</small>
        {mayChange && (
          <div class="actions">
            <Button small onAct={() => onEdit(file)}>
              Edit
            </Button>
            <ConfirmButton
              small
              danger
              question={`Delete ${name}?`}
              detail={`${audience} will no longer get it.`}
              verb="Delete"
              onAct={remove}
            >
              Delete
            </ConfirmButton>
          </div>
        )}
      </div>
      <MemoryText label={`Text of ${name}`} text={text ?? ""} />
    </article>
  );
}
