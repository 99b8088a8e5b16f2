// @ts-nocheck
import { old } from "../old/shim";

export const MemoriesPage = old(async () => (await import("../old/memories")).memoriesPage);
