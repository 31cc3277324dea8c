//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestTenTimes(t *testing.T) {
	for _, growth := range []struct {
		name  string
		small int
		make  func(t *testing.T, size int) contender
	}{
		{"rows", 500_000, func(t *testing.T, rows int) contender { return running(t, products(rows)) }},
		{"tables", 200, func(t *testing.T, tables int) contender { return running(t, manyTables(tables)) }},
		{"manifests", 100, aged},
	} {
		t.Run(growth.name, func(t *testing.T) {
			small, large := growth.make(t, growth.small), growth.make(t, 10*growth.small)
			small.name, large.name = fmt.Sprint(growth.small), fmt.Sprint(10*growth.small)
			race("`run --once`, "+growth.name, small, large)
		})
	}
}

func running(t *testing.T, w workload) contender {
	b := newBacklog(t, w)
	defer b.fill()
	return b.draining("", false, "run")
}

// aged makes an archive of so many manifests, which then takes in 10,000 rows in each round.
func aged(t *testing.T, manifests int) contender {
	s := newSite(t)
	s.SQL(t, "CREATE TABLE events (id bigserial PRIMARY KEY, body text)")
	a := s.newArchive(false)
	insert := filepath.Join(s.home, "insert.sql")
	require.NoError(t, os.WriteFile(insert, []byte("INSERT INTO events (body) VALUES (md5(random()::text))"), 0o600))
	process := testenv.Start(t, a.command("run", "--flush-interval", "10ms", "--compact-interval", "1ms"))
	testenv.Eventually(t, "it streams", func() bool { return strings.Contains(process.Log(), "msg=streaming") })
	writer := testenv.Start(t, s.Client("pgbench", "-n", "-R", "100", "-T", "3600", "-f", insert))
	for next := 1; next <= manifests; next++ {
		testenv.Eventually(t, "the next manifest is there", func() bool {
			found, _ := filepath.Glob(filepath.Join(a.location, "manifests", "*", fmt.Sprintf("%012d.json", next)))
			return len(found) > 0
		})
	}
	writer.Stop(os.Kill)
	process.Stop(syscall.SIGTERM)
	a.run("run", "--once")
	return contender{run: func(int) sample {
		s.SQL(t, "INSERT INTO events (body) SELECT md5(i::text) FROM generate_series(1, 10000) i")
		defer a.checkWarehouse()
		return a.run("run", "--once")
	}}
}
