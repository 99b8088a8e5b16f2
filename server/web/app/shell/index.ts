/** What the frame offers to pages. */

export { drafts, useDraft } from "./drafts";
export { forgeSignInLink, nameOf, useMe } from "./me";
export { decoded, href, navigate, useHistoryState, useQuery, useRoute } from "./router";
