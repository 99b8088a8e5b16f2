// @ts-nocheck
import { old } from "../old/shim";

export const OverviewPage = old(async () => (await import("../old/overview")).overviewPage);
