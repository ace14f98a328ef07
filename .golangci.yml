version: "2"

linters:
  default: standard
  enable:
    - errorlint
    - misspell
    - revive
    - unparam
  settings:
    errcheck:
      # A failed Close of something read, or print to a terminal, leaves nothing to do.
      # Any other error that is ignored on purpose is assigned to _.
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
  exclusions:
    rules:
      - linters: [errcheck]
        text: "Error return value of `.*Close` is not checked"
      # These words are French.
      - linters: [misspell]
        path: ^internal/gate/label/
        text: "`(immobilier|initiales|transfere|transforme)`"

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
