// CommonJS, because only require finds the packages in NODE_PATH, where .ci/check-page has them.
const { configs } = require("@eslint/js");

const markupSinks = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "createContextualFragment"];

module.exports = [
  configs.recommended,
  {
    rules: {
      "no-undef": "off", // tsc knows the browser's names
      "no-restricted-properties": ["error", ...markupSinks.map((property) => ({ property, message: "Build nodes with element()." }))],
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": "error",
      eqeqeq: "error",
      "max-len": ["error", 140],
    },
  },
];
