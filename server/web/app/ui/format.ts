/** Numbers and times, as people read them. */

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const RELATIVE = new Intl.RelativeTimeFormat("en");
const TIME_UNITS: { unit: Intl.RelativeTimeFormatUnit; ms: number }[] = [
  { unit: "day", ms: 86_400_000 },
  { unit: "hour", ms: 3_600_000 },
  { unit: "minute", ms: 60_000 },
];
/** A time that is less far ahead than this is put down to the browser's clock. */
const CLOCK_SKEW_MS = 5000;

export function bytes(count: number): string {
  const power = Math.min(BYTE_UNITS.length - 1, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${(count / 1024 ** power).toFixed(power ? 1 : 0)} ${BYTE_UNITS[power]}`;
}

export function duration(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  return ms < 120_000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.round(ms / 60_000)} min`;
}

export function share(part: number, whole: number): string {
  return whole ? `${Math.round((100 * part) / whole)}%` : "–";
}

export function counted(count: number, noun: string, plural = `${noun}s`): string {
  return `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
}

/** `aheadMs` is negative for the past. */
export function relativeTime(aheadMs: number): string {
  const largest = TIME_UNITS.find(({ ms }) => Math.abs(aheadMs) >= ms);
  if (largest) return RELATIVE.format(Math.trunc(aheadMs / largest.ms), largest.unit);
  return aheadMs > CLOCK_SKEW_MS ? "in a moment" : "just now";
}

/** `owner/name` for a repository's URL, and the last part of a path. */
export function repositoryName(source: string): string {
  const parts = source.replace(/(\.git)?\/*$/, "").split(/[/:]/);
  return parts.slice(source.startsWith("/") ? -1 : -2).join("/");
}
