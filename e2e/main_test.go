//go:build integration

// Package e2e tests the waltrail program against real servers, and reads its files with DuckDB and psql.
// Its main type, site, is one user's database and archive. The Makefile says which build tags each target uses.
package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

// binary is the path of the waltrail program under test.
var binary string

func TestMain(m *testing.M) {
	status, err := buildAndTest(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

// buildAndTest builds the program with the flags in TEST_BUILD_FLAGS, such as -race or -cover, and runs the tests.
func buildAndTest(m *testing.M) (int, error) {
	testenv.Isolate()
	folder, err := os.MkdirTemp("", "waltrail-e2e-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(folder)

	binary = filepath.Join(folder, "waltrail")
	flags := strings.Fields(os.Getenv("TEST_BUILD_FLAGS"))
	build := exec.Command("go", slices.Concat(args("build", "-o", binary), flags, args("../cmd/waltrail"))...)
	if slices.Contains(flags, "-race") {
		build.Env = append(os.Environ(), "CGO_ENABLED=1")
	}
	if output, err := build.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("build waltrail: %w\n%s", err, output)
	}

	// Many tests kill the program, so its exit status cannot report a race. Each process writes to a file instead.
	raceLog := filepath.Join(folder, "race")
	if err := os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+raceLog); err != nil {
		return 0, err
	}
	status := m.Run()
	return status, checkNoRaces(raceLog)
}

// checkNoRaces returns the race detector's reports as an error, if there are any.
func checkNoRaces(raceLog string) error {
	paths, err := filepath.Glob(raceLog + ".*")
	if err != nil || len(paths) == 0 {
		return err
	}
	var reports []byte
	for _, path := range paths {
		report, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		reports = append(reports, report...)
	}
	return fmt.Errorf("%d processes had data races:\n%s", len(paths), reports)
}
