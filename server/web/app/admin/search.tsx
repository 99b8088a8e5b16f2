/** The search that narrows a page's table. */

import type { VNode } from "preact";

import { TextField } from "../ui";

interface SearchFieldProps {
  placeholder: string;
  value: string;
  onChange: (search: string) => void;
}

export function SearchField(props: SearchFieldProps): VNode {
  return <TextField type="search" label="Search" hideLabel {...props} />;
}

export function matches(search: string, ...fields: unknown[]): boolean {
  return fields.join(" ").toLowerCase().includes(search.trim().toLowerCase());
}
