// Patterns are relative to the repository's root, where scripts/lint runs eslint.
import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  // Only the dashboard gets globals: a policy has none beyond the language's own.
  { files: ["host/server/dashboard/**/*.js"], languageOptions: { globals: globals.browser } },
];
