/** A memory's path is its folder, which says whose sessions get it, and its name. */

import type { Api } from "../api";
import { repositoryName } from "../ui";

export type Folders = Api["MemoryFolder"][];

export function folderOf(file: string): string {
  return file.slice(0, file.lastIndexOf("/"));
}

export function nameOf(file: string): string {
  return file.slice(file.lastIndexOf("/") + 1).replace(/\.md$/i, "");
}

/** Whose sessions get the memories in `folder`. An admin also sees folders that are not among their own. */
export function audienceOf(folder: string, folders: Folders): string {
  const [scope, name] = folder.split("/");
  const known = folders.find((each) => each.folder === folder);
  if (scope === "everyone") return "Everyone's sessions";
  if (scope === "user") return known ? "Your sessions" : `Sessions of ${name}`;
  return `Sessions on ${known?.repository ? repositoryName(known.repository) : name}`;
}
