import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["target", "**/dist", "**/schema.ts"] },
  { languageOptions: { globals: globals.node } },
  js.configs.recommended,
  ...typescript.configs.strict,
];
