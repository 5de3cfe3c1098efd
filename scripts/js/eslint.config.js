// Patterns are relative to the repository's root, where scripts/lint runs eslint.
import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  // A policy gets no globals: it has none beyond the language's own.
  { files: ["host/server/dashboard/**/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["host/evenkeel/tests/browser/*.js"], languageOptions: { sourceType: "commonjs", globals: globals.node } },
];
