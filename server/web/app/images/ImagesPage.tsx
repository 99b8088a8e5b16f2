// @ts-nocheck
import { old } from "../old/shim";

export const ImagesPage = old(async () => (await import("../old/images")).imagesPage);
