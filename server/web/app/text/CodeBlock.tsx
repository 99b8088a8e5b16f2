/** A block of code. It is shown at once, and gets its colours when the highlighter has found them. */

import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";

import { highlight, type Run } from "./highlight";

interface Props {
  code: string;
  /** A name or a file's extension, such as `python` or `py`. Code in any other stays plain. */
  language: string;
}

export function CodeBlock({ code: written, language }: Props): VNode {
  const code = written.replace(/\n$/, "");
  const [found, setFound] = useState({ code: "", runs: [] as Run[] });
  useEffect(() => highlight({ code, language }, (runs) => setFound({ code, runs })), [code, language]);

  // While a reply is being written, the part that has its colours keeps them.
  const known = code.startsWith(found.code) ? found : { code: "", runs: [] };
  return (
    <pre>
      <code>
        {known.runs.map(({ text, kind }) => (kind ? <span class={kind}>{text}</span> : text))}
        {code.slice(known.code.length)}
      </code>
    </pre>
  );
}
