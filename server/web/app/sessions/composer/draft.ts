/** A prompt that is being written. Each session has a draft of its own, and so has the list, for a new session. */

import { drafts, useDraft } from "../../shell";
import { base64 } from "./pictures";

export interface Draft {
  text: string;
  /** A model, or for a new session also an agent, if one was picked. */
  model?: string;
  /** For a new session, the image of its repository. */
  image?: string;
  shared?: boolean;
}

export interface OpenDraft extends Draft {
  pictures: Blob[];
  change: (fields: Partial<Draft>) => void;
  changePictures: (change: (pictures: Blob[]) => Blob[]) => void;
  /** Hands its text and its pictures to `deliver`, and then takes them out. Anything added meanwhile stays. */
  send: <T>(deliver: (content: { text: string; pictures: string[] }) => Promise<T>) => Promise<T>;
}

export const NEW_SESSION = "new session";
const EMPTY: Draft = { text: "" };
const NO_PICTURES: Blob[] = [];

function current(place: string): Draft {
  return drafts.get<Draft>(`prompt for ${place}`) ?? EMPTY;
}

function change(place: string, fields: Partial<Draft>): void {
  const draft = { ...current(place), ...fields };
  drafts.set(`prompt for ${place}`, Object.values(draft).some(Boolean) ? draft : undefined);
}

/** Adds a paragraph to a session's draft. */
export function addToDraft(session: string, text: string): void {
  const written = current(session).text.trimEnd();
  change(session, { text: written ? `${written}\n\n${text}` : text });
}

export function discardDraft(session: string): void {
  drafts.set(`prompt for ${session}`, undefined);
  drafts.set(`pictures for ${session}`, undefined);
}

export function useDraftModel(session: string): string | undefined {
  const [draft] = useDraft(`prompt for ${session}`, EMPTY);
  return draft.model;
}

/** `place` is a session's id, or `NEW_SESSION`. */
export function usePromptDraft(place: string): OpenDraft {
  const [draft] = useDraft(`prompt for ${place}`, EMPTY);
  const [pictures, setPictures] = useDraft(`pictures for ${place}`, NO_PICTURES);

  const changePictures: OpenDraft["changePictures"] = (changed) => {
    const next = changed(drafts.get<Blob[]>(`pictures for ${place}`) ?? NO_PICTURES);
    setPictures(next.length > 0 ? next : undefined);
  };
  const send: OpenDraft["send"] = async (deliver) => {
    const { text } = current(place);
    const sent = drafts.get<Blob[]>(`pictures for ${place}`) ?? NO_PICTURES;
    const answer = await deliver({ text, pictures: await Promise.all(sent.map(base64)) });
    change(place, { text: current(place).text.replace(text, "") });
    changePictures((all) => all.filter((picture) => !sent.includes(picture)));
    return answer;
  };
  return { ...draft, pictures, change: (fields) => change(place, fields), changePictures, send };
}
