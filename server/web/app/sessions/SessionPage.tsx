// @ts-nocheck
import { old } from "../old/shim";

export const SessionPage = old(async () => (await import("../old/session")).sessionPage);
