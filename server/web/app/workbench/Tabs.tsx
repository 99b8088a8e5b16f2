import type { VNode } from "preact";

interface TabsProps<Name extends string> {
  /** Each tab's id is this, a hyphen and its name. */
  id: string;
  names: readonly Name[];
  chosen: Name;
  onChoose: (name: Name) => void;
}

/** A row of tabs. The arrow keys only move the focus, since choosing a tab may wake a VM or hand the keys to a shell. */
export function Tabs<Name extends string>({ id, names, chosen, onChoose }: TabsProps<Name>): VNode {
  const moveFocus = (event: KeyboardEvent, from: number): void => {
    const to = { ArrowRight: from + 1, ArrowLeft: from - 1, Home: 0, End: -1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    document.getElementById(idOf(names.at(to % names.length)))?.focus();
  };
  const idOf = (name = ""): string => `${id}-${name.replace(" ", "")}`;
  return (
    <div class="workbench-tabs" role="tablist" aria-label="Beside the session">
      {names.map((name, index) => (
        <button
          key={name}
          id={idOf(name)}
          type="button"
          role="tab"
          aria-selected={name === chosen}
          tabIndex={name === chosen ? 0 : -1}
          onClick={() => onChoose(name)}
          onKeyDown={(event) => moveFocus(event, index)}
        >
          {name}
        </button>
      ))}
    </div>
  );
}
