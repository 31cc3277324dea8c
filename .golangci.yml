version: "2"
linters:
  default: standard
  enable: [depguard, errorlint, misspell, nilnesserr, nolintlint, unconvert, unparam]
  exclusions:
    presets: [std-error-handling]
  settings:
    # Imports point one way: cmd, cli, the commands' packages, functions and streamer, state, manifests and parquet, change and store.
    depguard:
      rules:
        foundations:
          files: ["**/internal/change/*", "**/internal/store/*", "!$test"]
          allow:
            - $gostd
            - github.com/aws
            - github.com/waltrail/waltrail/internal/awsconfig
            - github.com/waltrail/waltrail/internal/problem
        formats:
          files: ["**/parquet/*", "**/manifests/*", "!$test"]
          deny:
            - pkg: github.com/waltrail/waltrail/internal/history
            - pkg: github.com/waltrail/waltrail/internal/state
        below-the-steps:
          files: ["**/parquet/*", "**/manifests/*", "**/internal/history/*", "**/internal/state/*", "!$test"]
          deny:
            - pkg: github.com/waltrail/waltrail/functions
            - pkg: github.com/waltrail/waltrail/streamer
            - pkg: github.com/jackc
              desc: nothing below streamer/postgres talks to PostgreSQL
        below-the-commands:
          files: ["**/parquet/*", "**/manifests/*", "**/internal/history/*", "**/internal/state/*", "**/functions/**", "**/streamer/**", "!$test"]
          deny:
            - pkg: github.com/waltrail/waltrail/internal/cli
            - pkg: github.com/waltrail/waltrail/internal/query
            - pkg: github.com/waltrail/waltrail/internal/restore
            - pkg: github.com/waltrail/waltrail/internal/run
        sources:
          files: ["!**/cmd/**", "!**/internal/cli/*", "!$test"]
          deny:
            - pkg: github.com/waltrail/waltrail/streamer/
              desc: only mains choose sources
        test-servers:
          files: ["!$test"]
          deny:
            - pkg: github.com/waltrail/waltrail/internal/testenv
formatters:
  enable: [gofmt]
