export CGO_ENABLED = 0
TOOLS = scripts/with-tools
TEST = $(TOOLS) httpfs versitygw moto pyiceberg openssl

.PHONY: build demo lint test test-oldest test-all fuzz

build:
	go build -trimpath -o bin/waltrail ./cmd/waltrail

demo: build
	@$(TOOLS) postgres duckdb -- scripts/demo

lint:
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "not formatted: $$unformatted"; exit 1; }
	go build ./...
	go vet ./...
	$(TOOLS) golangci-lint -- golangci-lint run --build-tags heavy ./...

test:
	$(TEST) postgres-18 -- go test -count=1 -timeout 25m ./...

# What lies behind the batches does not depend on the server's version.
AFTER_BATCHES = Verify|Compact|Load|Upkeep|KMS|KeyRotation|SigningKey|OpenSSL|Newer|SmallFiles|HistoryTables|SettingsBy|Recipes|Transfer|Fault|TwoStreamers|Versions|DeletedRows|QueryAt|StaleTables

test-oldest:
	$(TEST) postgres-14 -- go test -count=1 -timeout 25m -skip '$(AFTER_BATCHES)' ./e2e

test-all: lint test test-oldest fuzz
	$(TEST) trino chdb postgres-18 -- go test -count=1 -timeout 90m -tags heavy -run Heavy -v ./e2e

fuzz:
	@grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z]*' . | sed 's/:func / /' | while read -r file name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime 10s "$$(dirname "$$file")" || exit; \
	done
