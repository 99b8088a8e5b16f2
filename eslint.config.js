import js from "@eslint/js";
import hooks from "eslint-plugin-react-hooks";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["target", "**/dist", "**/schema.ts"] },
  { languageOptions: { globals: globals.node } },
  { files: ["clients/chrome/**"], languageOptions: { globals: { ...globals.browser, chrome: "readonly" } } },
  js.configs.recommended,
  ...typescript.configs.strict,
  {
    files: ["server/web/app/**/*.{ts,tsx}"],
    plugins: { "react-hooks": hooks },
    rules: {
      ...hooks.configs.recommended.rules,
      "@typescript-eslint/explicit-module-boundary-types": "error",
    },
  },
];
