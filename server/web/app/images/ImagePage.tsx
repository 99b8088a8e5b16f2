// @ts-nocheck
import { old } from "../old/shim";

export const ImagePage = old(async () => (await import("../old/images")).imagePage);
