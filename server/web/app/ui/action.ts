/** Running what a person asks for: once, and with any failure shown. */

import { createContext } from "preact";
import { useContext, useLayoutEffect, useRef, useState } from "preact/hooks";

import { isPassing } from "../api/errors";
import { showError } from "./notices";

/** Shows a failure, and returns a function that takes it away. A dialog or a form shows its own. */
export const ErrorSink = createContext<(error: unknown) => () => void>(showError);

/** Pass `key` on to a request that makes something, so that repeating it after a lost answer makes no second one. */
export type Act = (key: string) => unknown;

export interface Action {
  /** Does nothing while it is running already. Resolves to whether it succeeded, and never fails. */
  run: () => Promise<boolean>;
  isBusy: boolean;
}

/** `crypto.randomUUID` exists only over HTTPS. */
export function newKey(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

export function useAction(act: Act, show?: (error: unknown) => () => void): Action {
  const surroundingSink = useContext(ErrorSink);
  const [isBusy, setBusy] = useState(false);
  const attempt = useRef<{ isRunning: boolean; key?: string; hideError?: () => void }>({ isRunning: false }).current;

  const run = async (): Promise<boolean> => {
    if (attempt.isRunning) return false;
    attempt.isRunning = true;
    attempt.key ??= newKey();
    setBusy(true);
    try {
      await act(attempt.key);
      attempt.hideError?.();
      attempt.key = undefined;
      return true;
    } catch (error) {
      attempt.hideError?.();
      attempt.hideError = (show ?? surroundingSink)(error);
      // The request may have been carried out, so the next attempt has to be recognisable as a repeat.
      if (!isPassing(error)) attempt.key = undefined;
      return false;
    } finally {
      attempt.isRunning = false;
      setBusy(false);
    }
  };
  return { run, isBusy };
}

/** A failure that is shown in place, and the sink that sets it. One that comes after its place has gone becomes a notice. */
export function useLocalError(): [error: unknown, show: (error: unknown) => () => void] {
  const [error, setError] = useState<unknown>(undefined);
  const isGone = useRef(false);
  useLayoutEffect(() => () => void (isGone.current = true), []);
  const show = (failure: unknown): (() => void) => {
    if (isGone.current && failure) return showError(failure);
    setError(failure);
    return () => setError((shown: unknown) => (shown === failure ? undefined : shown));
  };
  return [error, show];
}
