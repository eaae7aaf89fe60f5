import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default typescript.config(
  { ignores: ["**/target/", "host/templates/typescript-sdk/"] },
  js.configs.recommended,
  { languageOptions: { globals: { ...globals.browser, ...globals.node } } },
  { files: ["**/*.ts"], extends: [typescript.configs.strict] },
  // These are joined into one script, which `.ci/run` lints too.
  { files: ["host/src/server/inspector/*.js"], rules: { "no-undef": "off", "no-unused-vars": "off", "prefer-const": "off" } },
);
