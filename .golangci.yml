version: "2"
linters:
  default: standard
  enable: [errorlint, misspell, nilerr, unconvert, copyloopvar, intrange, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
