import "./images.css";

import type { VNode } from "preact";

import { href, useMe } from "../shell";
import { bytes, Empty, Heading, Loaded, Table, Time } from "../ui";
import { AddRepository } from "./AddRepository";
import { type Entry, useEntries } from "./entries";
import { describeInterval } from "./intervals";
import { State } from "./State";

function List({ entries }: { entries: Entry[] }): VNode {
  const { admin } = useMe();
  if (entries.length === 0) {
    return (
      <Empty title="No images yet">
        {admin
          ? "Add a repository, and rewarm builds a VM with its tools installed and its services running."
          : "An admin can add a repository. One that is on a forge shows here once you have connected your account on the Secrets page."}
      </Empty>
    );
  }
  const nameCell = ({ name, source, reference }: Entry): VNode => (
    <>
      <a href={href("images", name)}>{name}</a>
      <small>{reference ? `${source} · ${reference}` : source}</small>
    </>
  );
  return (
    <Table
      label="Images"
      rows={entries}
      rowKey={({ name }) => name}
      columns={[
        { name: "Image", kind: "text", cell: nameCell },
        { name: "State", cell: (entry) => <State entry={entry} /> },
        admin && { name: "Schedule", cell: ({ schedule }) => (schedule ? describeInterval(schedule.every) : "None") },
        { name: "Last up to date", cell: ({ image }) => image && <Time at={image.fresh} /> },
        { name: "Generation", kind: "number", cell: ({ image }) => image?.generation },
        { name: "Added", kind: "number", cell: ({ image }) => image && bytes(image.added_bytes) },
      ]}
    />
  );
}

export function ImagesPage(): VNode {
  const { admin } = useMe();
  const entries = useEntries();
  return (
    <>
      <Heading title="Images" intro="Each repository’s VM, with its services running.">
        {admin && entries.value && <AddRepository entries={entries.value} />}
      </Heading>
      <Loaded resource={entries}>{(value) => <List entries={value} />}</Loaded>
    </>
  );
}
