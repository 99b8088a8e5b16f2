// Writes src/schema.ts from the OpenAPI document of `rewarm`, of $REWARM, or in the file $REWARM_OPENAPI.

import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";

import generate, { astToString } from "openapi-typescript";

const { REWARM, REWARM_OPENAPI } = process.env;
const text = REWARM_OPENAPI
  ? readFileSync(REWARM_OPENAPI, "utf8")
  : execFileSync(REWARM || "rewarm", ["openapi"], { encoding: "utf8", maxBuffer: Infinity });
const document = JSON.parse(text.trimStart());

const record = (properties) => ({ type: "object", properties, required: Object.keys(properties) });

// OpenAPI cannot describe WebSockets, so their requests and results become one more schema, by path.
const streams = Object.entries(document.paths)
  .filter(([, { get }]) => get?.["x-request"])
  .map(([path, { get }]) => [path, record({ request: get["x-request"], result: get["x-result"] })]);
document.components.schemas.Streams = record(Object.fromEntries(streams));

const types = await generate(document, { defaultNonNullable: false });
writeFileSync(new URL("src/schema.ts", import.meta.url), astToString(types));
