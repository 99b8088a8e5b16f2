// @ts-nocheck
import { old } from "../old/shim";

export const AutomationsPage = old(async () => (await import("../old/automations")).automationsPage);
