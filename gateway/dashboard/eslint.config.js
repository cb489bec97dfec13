import js from "@eslint/js";
import globals from "globals";

const parsesMarkup = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  { ignores: ["vendor/"] },
  js.configs.recommended,
  {
    files: ["js/**"],
    languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } },
    rules: {
      eqeqeq: "error",
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...parsesMarkup.map((property) => ({ property, message: "Names from the gateway must stay text." })),
      ],
    },
  },
];
