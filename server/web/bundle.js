// Usage: node bundle.js FOLDER
// Bundles app/ into FOLDER, as the gzipped files that the daemon serves. It checks no types, and so needs none.

import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";

import { build } from "esbuild";

const HERE = fileURLToPath(new URL(".", import.meta.url));
const COPIED = ["index.html", "icon.svg"];

/** The licence of each package that has code in the bundle. */
function licences(inputs) {
  const folders = new Set(inputs.flatMap((path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []));
  const notices = [...folders].sort().map((folder) => {
    const read = (file) => readFileSync(join(HERE, folder, file), "utf8").trim();
    const { name, version, license } = JSON.parse(read("package.json"));
    const files = readdirSync(join(HERE, folder)).filter((file) => /^(licen[cs]e|copying|notice)/i.test(file));
    if (files.length === 0) throw new Error(`${name} comes with no licence text`);
    return [`${name} ${version} (${license})`, ...files.map(read)].join("\n\n");
  });
  return ["rewarm's web app includes these packages.", ...notices].join(`\n\n${"-".repeat(80)}\n\n`) + "\n";
}

async function bundle() {
  const { outputFiles, metafile } = await build({
    absWorkingDir: HERE,
    entryPoints: { main: "app/main.tsx", highlighter: "app/text/highlighter.ts" },
    outdir: "unwritten",
    write: false,
    bundle: true,
    splitting: true,
    format: "esm",
    target: ["chrome123", "firefox128", "safari17.5"],
    minify: true,
    legalComments: "none",
    metafile: true,
    tsconfigRaw: { compilerOptions: { jsx: "react-jsx", jsxImportSource: "preact", verbatimModuleSyntax: true } },
  });
  const files = new Map(outputFiles.map(({ path, contents }) => [basename(path), contents]));
  for (const name of files.keys()) {
    // main.css has the styles of the lazily loaded parts too.
    if (name.endsWith(".css") && name !== "main.css") files.delete(name);
  }
  for (const name of COPIED) files.set(name, readFileSync(join(HERE, "app", name)));
  files.set("licenses.txt", licences(Object.keys(metafile.inputs)));
  return files;
}

const folder = process.argv[2];
if (!folder) {
  console.error("usage: node bundle.js FOLDER");
  process.exit(2);
}
const files = await bundle().catch((error) => {
  // esbuild has printed its own.
  if (!error.errors) console.error(error);
  process.exit(1);
});
mkdirSync(folder, { recursive: true });
for (const name of readdirSync(folder)) {
  if (/-[A-Z0-9]{8}\.js\.gz$/.test(name)) rmSync(join(folder, name));
}
for (const [name, contents] of files) writeFileSync(join(folder, `${name}.gz`), gzipSync(contents, { level: 9 }));
