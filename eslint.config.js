import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["target", "**/dist", "**/schema.ts"] },
  { languageOptions: { globals: globals.node } },
  { files: ["server/web/app/**", "clients/chrome/**"], languageOptions: { globals: { ...globals.browser, chrome: "readonly" } } },
  js.configs.recommended,
  ...typescript.configs.strict,
];
