//go:build bench

package bench

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

// backlog is a workload's changes, which archives that were started before it have yet to read.
type backlog struct {
	*site
	workload
	// publications and end are what PostgreSQL's own readers need.
	publications, end string
}

// The first archive's slot is only ever peeked at and copied.
const baseSlot = "bench1"

func newBacklog(t *testing.T, w workload) *backlog {
	b := &backlog{site: newSite(t), workload: w}
	w.setUp(b.site)
	b.newArchive(false).run("init")
	b.publications = b.SQL(t, "SELECT string_agg(pubname, ',') FROM pg_publication")
	return b
}

// fill comes after the contenders are made.
func (b *backlog) fill() {
	b.change(b.site)
	b.end = b.SQL(b.t, "SELECT pg_current_wal_insert_lsn()")
	// Neither a flush nor the first reader's hint bits should fall into a measurement.
	b.SQL(b.t, "VACUUM FREEZE; CHECKPOINT")
}

func (b *backlog) serverAlone(name, protocol string) contender {
	return contender{name, func(int) sample {
		return measure(b.t, b.Client("psql", "-X", "-c", fmt.Sprintf(`DO $$ BEGIN ASSERT (SELECT count(*) FROM
			pg_logical_slot_peek_binary_changes('%s', '%s', NULL, %s, 'publication_names', '%s')) >= %d; END $$`, baseSlot, b.end, protocol, b.publications, b.changes)))
	}}
}

func (b *backlog) decoding() contender {
	return b.serverAlone("The server decoding alone", "'proto_version', '1'")
}

func (b *backlog) recvlogical() contender {
	return contender{"`pg_recvlogical` to /dev/null", func(int) sample {
		b.SQL(b.t, "SELECT pg_copy_logical_replication_slot('"+baseSlot+"', 'discarded')")
		defer b.SQL(b.t, "SELECT pg_sleep(0.2); SELECT pg_drop_replication_slot('discarded')")
		return measure(b.t, b.Client("pg_recvlogical", "--slot", "discarded", "--start", "--endpos", b.end,
			"--fsync-interval", "0", "--file", os.DevNull, "-o", "proto_version=1",
			"-o", "publication_names="+b.publications, "--dbname"))
	}}
}

// draining starts an archive for each round now, and has it catch up in that round.
func (b *backlog) draining(name string, onS3 bool, command string) contender {
	var archives []archive
	for range rounds {
		a := b.newArchive(onS3)
		a.run(command, "--once")
		archives = append(archives, a)
	}
	return contender{name, func(round int) sample {
		a := archives[round]
		result := a.run(command, "--once")
		a.checkBatches(b.initial + b.changes)
		if command == "run" {
			a.checkWarehouse()
		}
		return result
	}}
}

func TestDrain(t *testing.T) {
	for _, w := range workloads {
		t.Run(w.name, func(t *testing.T) {
			b := newBacklog(t, w)
			contenders := []contender{
				b.decoding(), b.recvlogical(),
				b.draining("`stream --once`, directory", false, "stream"),
				b.draining("`stream --once`, S3 + 50 ms", true, "stream"),
				b.draining("`run --once`, directory", false, "run"),
			}
			if w.name == "huge" {
				contenders = append(contenders,
					b.serverAlone("The server decoding alone, protocol 2", "'proto_version', '2', 'streaming', 'on'"))
			}
			b.fill()
			race(w.name, contenders...)
		})
	}
}

func TestFirstCopy(t *testing.T) {
	b := newBacklog(t, workloads[0])
	b.fill()
	race("first copy",
		contender{"`COPY … TO STDOUT`", func(int) sample {
			return measure(t, b.Client("psql", "-X", "-o", os.DevNull, "-c", "COPY products TO STDOUT"))
		}},
		contender{"`stream --once`, directory", func(int) sample {
			a := b.newArchive(false)
			defer a.checkBatches(b.changes)
			return a.run("stream", "--once")
		}})
}

func TestHistorySize(t *testing.T) {
	b := newBacklog(t, workloads[0])
	a := b.newArchive(false)
	a.run("run", "--once")
	b.fill()
	a.run("run", "--once")
	sizes := testenv.DuckDB(t,
		strings.NewReplacer("$own", b.home+"/own.parquet", "$files", a.location+"/history/*/*.parquet").Replace(`
		CREATE VIEW files AS SELECT DISTINCT file_name FROM parquet_metadata('$files') WHERE path_in_schema = 'sku';
		COPY (SELECT id::UUID AS id, tenant_id, sku, title, price_cents, weight, in_stock, attrs, created_on, updated_at
			FROM read_parquet('$files', union_by_name = true) WHERE sku IS NOT NULL ORDER BY _seq) TO '$own' (COMPRESSION zstd);
		CREATE VIEW duck AS SELECT path_in_schema AS name, sum(total_compressed_size) AS bytes FROM parquet_metadata('$own') GROUP BY ALL;
		CREATE VIEW ours AS SELECT path_in_schema AS name, sum(total_compressed_size) AS bytes FROM parquet_metadata('$files') SEMI JOIN files USING (file_name) GROUP BY ALL;
		SELECT '', coalesce(name, 'All'), sum(duck.bytes), sum(ours.bytes), round(sum(ours.bytes) / sum(duck.bytes), 2), ''
		FROM duck JOIN ours USING (name) GROUP BY ROLLUP (name) ORDER BY name;
		SELECT '', 'With the system''s columns', '', sum(bytes), '', '' FROM ours`))
	fmt.Printf("\n| Column | DuckDB's bytes | History's bytes | Ratio |\n|---|--:|--:|--:|\n%s\n", sizes)
}
