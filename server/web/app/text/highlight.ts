/**
 * Colours for code. highlight.js takes quadratic time or worse on some texts, so it runs in a worker, which is ended if
 * it takes too long. That code then stays plain.
 */

const WORKER_URL = "/app/highlighter.js";
const MAX_CHARACTERS = 50_000;
const PATIENCE_MS = 5000;

/** What the worker is asked. */
export interface Snippet {
  code: string;
  language: string;
}

/** A piece of code in one colour. The worker answers with these, or with null if it does not know the language. */
export interface Run {
  text: string;
  /** One of highlight.js's classes, such as `hljs-keyword`. */
  kind?: string;
}

interface Task {
  snippet: Snippet;
  show: (runs: Run[]) => void;
}

interface TrustedTypes {
  createPolicy(name: string, rules: { createScriptURL: () => string }): { createScriptURL(url: string): string };
}

const waiting = new Set<Task>();
let worker: Worker | undefined;
let isWorking = false;
/** The content policy wants a worker's address to come from a policy. This one gives no other address. */
const policy = (globalThis as { trustedTypes?: TrustedTypes }).trustedTypes?.createPolicy("highlighter", {
  createScriptURL: () => WORKER_URL,
});

/** Calls `show` later with the snippet's runs, if it has any. Returns a function that withdraws the request. */
export function highlight(snippet: Snippet, show: Task["show"]): () => void {
  const task = { snippet, show };
  if (snippet.language && snippet.code.length <= MAX_CHARACTERS) {
    waiting.add(task);
    if (!isWorking) void work();
  }
  return () => waiting.delete(task);
}

async function work(): Promise<void> {
  isWorking = true;
  for (const task of waiting) {
    waiting.delete(task);
    const runs = await ask(task.snippet);
    if (runs) task.show(runs);
  }
  isWorking = false;
}

function ask(snippet: Snippet): Promise<Run[] | null> {
  const asked = (worker ??= new Worker(policy?.createScriptURL(WORKER_URL) ?? WORKER_URL, { type: "module" }));
  return new Promise((resolve) => {
    const giveUp = (): void => {
      clearTimeout(timer);
      asked.terminate();
      worker = undefined;
      resolve(null);
    };
    const timer = setTimeout(giveUp, PATIENCE_MS);
    asked.onerror = giveUp;
    asked.onmessage = ({ data }: MessageEvent<Run[] | null>) => {
      clearTimeout(timer);
      resolve(data);
    };
    asked.postMessage(snippet);
  });
}
