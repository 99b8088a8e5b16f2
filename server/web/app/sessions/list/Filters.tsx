/** Searching and filtering the list. The choices are in the address, so that a list can be linked and come back to. */

import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import type { Api } from "../../api";
import { useMe, useQuery } from "../../shell";
import { nameOf } from "../../shell/me";
import { type Choice, FormDialog, repositoryName, Select, TextField } from "../../ui";
import { STATUSES } from "../StatusBadge";

/** The search waits for a pause in the typing. */
const TYPING_PAUSE_MS = 200;
/** No user has this name. */
const SOMEONE_ELSE = " someone else";

export interface Chosen {
  search: string;
  repository: string;
  person: string;
  status: Api["SessionStatus"] | undefined;
}

export function useChosen(): Chosen {
  const [search] = useQuery("search");
  const [repository] = useQuery("repository");
  const [person] = useQuery("person");
  const [state] = useQuery("state");
  return {
    search,
    repository,
    person,
    status: Object.hasOwn(STATUSES, state) ? (state as Chosen["status"]) : undefined,
  };
}

/** `values` and all that earlier renderings had, so that a filter does not take away its own choices. */
function useAllSeen(values: string[]): string[] {
  const seen = useRef(new Set<string>()).current;
  for (const value of values) if (value) seen.add(value);
  return [...seen].sort();
}

function Search(): VNode {
  const [search, setSearch] = useQuery("search");
  const [typed, setTyped] = useState(search);
  const timer = useRef<number>(undefined);
  useLayoutEffect(() => setTyped(search), [search]);
  useLayoutEffect(() => () => clearTimeout(timer.current), []);
  const onChange = (text: string): void => {
    setTyped(text);
    clearTimeout(timer.current);
    timer.current = setTimeout(() => setSearch(text), TYPING_PAUSE_MS);
  };
  return (
    <TextField
      type="search"
      label="Search the prompts"
      placeholder="Search the prompts"
      hideLabel
      value={typed}
      onChange={onChange}
    />
  );
}

function PersonFilter({ sessions }: { sessions: Api["SessionInfo"][] }): VNode {
  const own = nameOf(useMe());
  const [person, setPerson] = useQuery("person");
  const [typed, setTyped] = useState<string>();
  const others = useAllSeen([person, ...sessions.flatMap(({ users }) => users)]).filter((name) => name !== own);
  const choices = [
    { value: "", label: "Anyone" },
    { value: own, label: "Mine" },
    ...others,
    { value: SOMEONE_ELSE, label: "Someone else…" },
  ];
  return (
    <>
      <Select
        label="Person"
        hideLabel
        value={typed === undefined ? person : SOMEONE_ELSE}
        choices={choices}
        onChange={(chosen) => (chosen === SOMEONE_ELSE ? setTyped("") : setPerson(chosen))}
      />
      {typed !== undefined && (
        <FormDialog
          title="Whose sessions?"
          verb="Show them"
          onSubmit={() => setPerson(typed.trim())}
          onClose={() => setTyped(undefined)}
        >
          <TextField label="User name" value={typed} onChange={setTyped} code required />
        </FormDialog>
      )}
    </>
  );
}

interface FiltersProps {
  images: Api["ImageInfo"][];
  /** Those that are listed. */
  sessions: Api["SessionInfo"][];
}

export function Filters({ images, sessions }: FiltersProps): VNode {
  const { status } = useChosen();
  const [repository, setRepository] = useQuery("repository");
  const [, setState] = useQuery("state");
  const sources = useAllSeen([
    repository,
    ...images.map(({ source }) => source),
    ...sessions.map((each) => each.repository),
  ]);
  const named = (source: string): Choice<string> => {
    const isAmbiguous = sources.some((other) => other !== source && repositoryName(other) === repositoryName(source));
    return { value: source, label: isAmbiguous ? source : repositoryName(source) };
  };
  const states = Object.entries(STATUSES).map(([value, { label }]) => ({ value, label }));
  return (
    <div class="session-filters" role="search">
      <Search />
      <Select
        label="Of the repository"
        hideLabel
        value={repository}
        choices={[{ value: "", label: "Any repository" }, ...sources.map(named)]}
        onChange={setRepository}
      />
      <PersonFilter sessions={sessions} />
      <Select
        label="State"
        hideLabel
        value={status ?? ""}
        choices={[{ value: "", label: "Any state" }, ...states]}
        onChange={setState}
      />
    </div>
  );
}
