/** What the pages know of each name: its image if it has one, its builds and its schedule. */

import { all, type Api, ApiError, get, hasCode, type Resource, useResource } from "../api";
import { useMe } from "../shell";

export interface Entry {
  name: string;
  source: string;
  /** The branch, tag or commit, if not the repository's head. */
  reference?: string | null;
  /** Undefined until a build has succeeded. */
  image?: Api["ImageInfo"];
  /** How the latest build or check ended. */
  last?: Api["Attempt"] | null;
  running?: Api["Running"] | null;
  /** Only admins see schedules. */
  schedule?: Api["ScheduleInfo"];
}

/** The attempt, if it ended without bringing the image up to date. */
export function unfinished(last: Entry["last"]): Api["Attempt"] | undefined {
  return last && ["failed", "cancelled", "interrupted"].includes(last.outcome) ? last : undefined;
}

/** A repository as the API takes it. */
export function sourceOf(address: string): Api["Source"] {
  return address.startsWith("/") ? { path: address } : { url: address };
}

/** The same for all spellings of one repository. */
export function identityOf(address: string): string {
  return address.startsWith("/") ? address : address.toLowerCase().replace(/(\.git)?\/*$/, "");
}

async function load(isAdmin: boolean, loadImages: () => Promise<Api["ImageInfo"][]>): Promise<Entry[]> {
  // A first build leaves this list as it enters one of the others. Read in this order, it is never missing from all.
  const builds = await all("/v1/running-builds");
  const [failed, images, schedules] = await Promise.all([
    all("/v1/failed-builds"),
    loadImages(),
    isAdmin ? all("/v1/schedules").catch(withoutSettings) : [],
  ]);
  const entries = new Map<string, Entry>();
  const add = (part: Entry): unknown => entries.set(part.name, { ...entries.get(part.name), ...part });
  for (const schedule of schedules)
    add({ name: schedule.name, source: schedule.source, last: schedule.last, schedule });
  for (const first of failed) add(first);
  for (const running of builds) add({ name: running.name, source: running.source, running });
  for (const image of images) {
    const { name, source, reference, last, running } = image;
    add({ name, source, reference, last, running, image });
  }
  return [...entries.values()].sort((left, right) => left.name.localeCompare(right.name));
}

/** Schedules cannot be listed while there are no good settings, which the banner says. */
function withoutSettings(error: unknown): [] {
  if (hasCode(error, "bad_config")) return [];
  throw error;
}

export function useEntries(): Resource<Entry[]> {
  const { admin } = useMe();
  return useResource(() => load(admin, () => all("/v1/images")), [admin], ["images", "settings", "logins"]);
}

export function useEntry(name: string): Resource<Entry> {
  const { admin } = useMe();
  const loadImage = async (): Promise<Api["ImageInfo"][]> => {
    try {
      return [await get("/v1/images/{image}", { path: { image: name } })];
    } catch (error) {
      if (hasCode(error, "unknown_image")) return [];
      throw error;
    }
  };
  const loadEntry = async (): Promise<Entry> => {
    const entry = (await load(admin, loadImage)).find((each) => each.name === name);
    if (!entry) throw new ApiError({ code: "unknown_image", message: `there is no image \`${name}\`` });
    return entry;
  };
  return useResource(loadEntry, [name, admin], ["images", "settings", "logins"]);
}
