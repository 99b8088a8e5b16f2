/** Making a person's file into a picture that a prompt can carry. */

export const MAX_PICTURES = 4;
/** Four of these in Base64, and the longest prompt, fit in one request. */
const MAX_PICTURE_BYTES = 1 << 20;
/** Providers scale a larger picture down, or refuse it. */
const MAX_EDGE_PX = 2000;
/** A larger file is not even decoded. */
const MAX_FILE_BYTES = 50 << 20;
const JPEG_QUALITY = 0.88;

/** Draws a picture with no edge longer than `edgePx`. */
export function draw(bitmap: ImageBitmap, canvas: HTMLCanvasElement, edgePx: number, background?: string): void {
  const scale = Math.min(1, edgePx / Math.max(bitmap.width, bitmap.height));
  canvas.width = Math.max(1, Math.round(bitmap.width * scale));
  canvas.height = Math.max(1, Math.round(bitmap.height * scale));
  const context = canvas.getContext("2d");
  if (!context) return;
  if (background) {
    context.fillStyle = background;
    context.fillRect(0, 0, canvas.width, canvas.height);
  }
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
}

function encode(bitmap: ImageBitmap, type: "image/png" | "image/jpeg", edgePx: number): Promise<Blob | null> {
  const canvas = document.createElement("canvas");
  // A JPEG has no transparency, which would otherwise turn black.
  draw(bitmap, canvas, edgePx, type === "image/jpeg" ? "white" : undefined);
  return new Promise((resolve) => canvas.toBlob(resolve, type, JPEG_QUALITY));
}

/**
 * A PNG, or a JPEG where that would be too large, from any picture that the browser can read. Drawing it anew also
 * turns a photo upright, and leaves out where it was taken.
 */
export async function preparePicture(file: File): Promise<Blob> {
  if (file.size > MAX_FILE_BYTES) throw new Error(`${file.name} is larger than 50 MiB. Attach a smaller picture.`);
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not a picture that this browser can read. Attach a PNG, JPEG, WebP or GIF.`);
  });
  try {
    let picture = file.type === "image/jpeg" ? null : await encode(bitmap, "image/png", MAX_EDGE_PX);
    for (let edgePx = MAX_EDGE_PX; edgePx > 1; edgePx *= 0.75) {
      if (picture && picture.size <= MAX_PICTURE_BYTES) return picture;
      picture = await encode(bitmap, "image/jpeg", edgePx);
    }
    throw new Error(`${file.name} cannot be converted. Attach another picture.`);
  } finally {
    bitmap.close();
  }
}

export function base64(picture: Blob): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).replace(/^.*?,/, ""));
    reader.onerror = () => reject(new Error("A picture can no longer be read. Remove it, and attach it again."));
    reader.readAsDataURL(picture);
  });
}
