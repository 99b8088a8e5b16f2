// @ts-nocheck
import { old } from "../old/shim";

export const SessionsPage = old(async () => (await import("../old/sessions")).sessionsPage);
