/** Failures, and what a page says about them. */

import type { Api } from "./types";

type Code = Api["Code"];

/** A request that the daemon refused, or that did not reach it. */
export class ApiError extends Error {
  readonly code: Code;

  constructor({ code, message }: Api["Failure"]) {
    super(message);
    this.code = code;
  }
}

const PASSING: Code[] = ["unreachable", "interrupted", "no_daemon", "moving", "database_failed", "too_many_requests"];

/** What someone can do about a failure, on whichever page they are. */
const ADVICE: Partial<Record<Code, string>> = {
  unreachable: "Check your connection, and try again.",
  interrupted: "Check whether it took effect, and try again if not.",
  no_daemon: "Try again in a moment.",
  moving: "Try again in a moment.",
  database_failed: "Try again in a moment.",
  too_many_requests: "Try again in a moment.",
  host_full: "Try again later, or end a VM that is no longer needed.",
  bad_config: "An admin has to correct the settings.",
  no_space: "An admin has to free some space.",
};

/** The start of a message, where that is not a name whose case matters. */
const ORDINARY_START = /^(an?|another|cannot|it|its|no|nothing|only|that|the|there|this|you|your) /;
/** A clause that is meant for the command line. */
const COMMAND_LINE_ADVICE = /[;,] [^;,\n]*(`rewarm [a-z]|[ `]--[a-z]{2})[^;\n]*/g;

export function hasCode(error: unknown, ...codes: Code[]): boolean {
  return error instanceof ApiError && codes.includes(error.code);
}

/** Whether the same request may well work a little later. */
export function isPassing(error: unknown): boolean {
  return hasCode(error, ...PASSING);
}

/** A failure as sentences for a page. */
export function explain(error: unknown): string {
  if (!(error instanceof ApiError)) return error instanceof Error ? error.message : String(error);
  if (error.code === "key_reused") return "Your earlier attempt did go through. Check its result before you try again.";

  // Any further lines are a program's output.
  const [first = "", ...output] = error.message.split("\n");
  const cause = first
    .replace(/signed in with `rewarm login (\S+)`/, "at $1. Connect yours on the Secrets page")
    .replace(COMMAND_LINE_ADVICE, "")
    .replace(ORDINARY_START, (word) => word.charAt(0).toUpperCase() + word.slice(1));
  const sentence = /[.!?:]$/.test(cause) ? cause : `${cause}.`;
  const advice = ADVICE[error.code];
  return [advice ? `${sentence} ${advice}` : sentence, ...output].join("\n");
}
