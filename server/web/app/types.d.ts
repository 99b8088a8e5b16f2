/** The API's types, as generated from its document. */

import type { Schemas } from "../../../clients/typescript/src/index.js";

declare global {
  type Api = Schemas;
  type Child = Node | string | number | false | null | undefined | Child[];
  type Attributes = Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>;

  /** What a page is given. Its signal is aborted when the user leaves it. */
  interface Visit {
    me: Api["Identity"];
    id: string;
    signal: AbortSignal;
  }
}
