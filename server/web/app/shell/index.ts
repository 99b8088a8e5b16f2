/** What the frame offers to pages. */

export { drafts, useDraft } from "./drafts";
export { forgeSignInLink, useMe } from "./me";
export { href, navigate, useHistoryState, useQuery, useRoute } from "./router";
