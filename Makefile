export CGO_ENABLED = 0
# The tests and `make dist` then share their compiled packages.
export GOFLAGS += -trimpath
ARCH = arm64
SOURCES = postgres
TOOLS = scripts/with-tools
TEST = $(TOOLS) httpfs versitygw moto pyiceberg openssl opentofu promtool aws-lambda-rie trino valkey-server mysql mariadb mongod
# Most tests wait for servers more than they compute. `make lint` vets, and doing it here would analyse every dependency again.
GO_TEST = go test -count=1 -parallel 4 -vet=off

.PHONY: build dist push release test-release reference promises localstack localstack-down demo lint test test-oldest test-localstack test-all fuzz chaos bench

build:
	go build -o bin/waltrail ./cmd/waltrail

dist:
	go run ./cmd/dist -arch $(ARCH) -sources $(SOURCES)

push:
	@[ -n "$(IMAGE)" ] || { echo "name the image: make push IMAGE=registry/repository:tag"; exit 2; }
	@go run ./cmd/dist -arch $(ARCH) -sources $(SOURCES) -push '$(IMAGE)'

# With no tag: make release SNAPSHOT=true
SNAPSHOT = false
release:
	$(TOOLS) goreleaser -- goreleaser release --clean --skip=publish --parallelism 1 --snapshot=$(SNAPSHOT)

test-release:
	$(MAKE) release SNAPSHOT=true
	$(TOOLS) postgres duckdb -- scripts/check-release

reference:
	go test ./cli/commands -run Reference -update

promises:
	go test ./cli/commands -run Promised -record
	$(TOOLS) httpfs valkey-server postgres-18 -- go test ./e2e -run Frozen -record

localstack: build
	$(TOOLS) opentofu httpfs -- localstack/up

localstack-down:
	localstack/down

demo: build
	@$(TOOLS) postgres duckdb -- scripts/demo

lint:
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "not formatted: $$unformatted"; exit 1; }
	go build ./...
	go vet ./...
	$(TOOLS) golangci-lint -- golangci-lint run --build-tags heavy,bench ./...
	$(TOOLS) opentofu -- tofu fmt -check -diff -recursive infra localstack
	$(TOOLS) docker-compose -- docker-compose -f localstack/compose.yaml config -q
	$(TOOLS) actionlint -- actionlint

test:
	$(TEST) postgres-18 -- $(GO_TEST) -timeout 25m ./...

# These meet what differs between the servers' versions. `make test-all` runs the other tests on the oldest one too.
BY_VERSION = KindOfChange|Unsent|Encodings|Inheritance|InitAndTeardown|Owner|OwnsNothing|ReplicaIdentity|ServerRestarts|Promotion|FromAStandby|Doctor|SessionTrigger|UndoRestores|ContextGoes

test-oldest:
	$(TEST) postgres-14 -- $(GO_TEST) -timeout 25m -run '$(BY_VERSION)' ./e2e

test-localstack:
	TEST_AWS_ENDPOINT=http://localhost.localstack.cloud:4566 $(TOOLS) httpfs openssl opentofu postgres -- go test -count=1 -timeout 25m -run TestDeployment -v ./e2e

test-all: lint test fuzz
	$(TEST) postgres-14 -- $(GO_TEST) -timeout 40m -skip 'Deployment|Module|Dist' ./e2e
	$(TEST) chdb opensearch flink postgres-14 postgres-18 -- go test -count=1 -timeout 90m -tags heavy -run Heavy -v ./e2e

# All faults at random, under pgbench: make chaos FOR=30m SEED=7
FOR = 5m
SEED = 1
chaos:
	CHAOS_FOR=$(FOR) CHAOS_SEED=$(SEED) $(TOOLS) httpfs pyiceberg postgres-18 -- go test -count=1 -timeout 0 -tags heavy -run HeavyChaos -v ./e2e

fuzz:
	@grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z]*' . | sed 's/:func / /' | while read -r file name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime 10s "$$(dirname "$$file")" || exit; \
	done

# One part, with fewer rounds: make bench ONLY=Drain/products ROUNDS=3
ONLY = .
bench:
	cd bench && ../$(TOOLS) httpfs openssl valkey-server mysql postgres-18 -- go test -count=1 -timeout 0 -tags bench -run '$(ONLY)'
