package parquet

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv"
)

func textTable(id int64, columns int) *change.Table {
	table := &change.Table{
		ID:       id,
		SchemaID: id,
		Name:     change.Name{Schema: "public", Name: fmt.Sprint("t", id)},
		Apply:    change.Multiset,
	}
	for i := range columns {
		table.Columns = append(
			table.Columns,
			change.Column{ID: int32(i + 1), Name: fmt.Sprint("c", i), Type: change.Type{Kind: change.String}},
		)
	}
	return table
}

func randomRow(random *rand.Rand, columns int) change.Row {
	texts := []string{"", "NULL", "plain", "\xff\x00", "\uFFFDbase64:AA==", "名前", strings.Repeat("long", 1000)}
	row := make(change.Row, columns)
	for i := range row {
		if row[i].Presence = change.Presence(random.IntN(3)); row[i].Presence == change.Present || i == 0 {
			row[i] = change.Text([]byte(texts[random.IntN(len(texts))]))
		}
	}
	return row
}

func randomChange(random *rand.Rand, seq int64, tables []*change.Table) *change.Change {
	c := &change.Change{
		Seq:        seq,
		Op:         change.Op("cudrtms"[random.IntN(7)]),
		LSN:        random.Int64(),
		TxID:       random.Int64N(3),
		CopyID:     random.Int64N(2),
		CommitTime: random.Int64N(1e15),
	}
	if c.Op != change.Message {
		c.Table = tables[random.IntN(len(tables))]
	}
	if c.Op == change.Delete || c.Op == change.Update && random.IntN(2) == 0 {
		c.Before = randomRow(random, len(c.Table.Columns))
	}
	if c.Op == change.Insert || c.Op == change.Update || c.Op == change.Copied {
		c.After = randomRow(random, len(c.Table.Columns))
	}
	if !c.Op.IsRow() {
		c.Details = []change.Pair{{Key: "content", Value: "\x80"}, {Key: "empty"}}
	}
	if random.IntN(4) == 0 {
		c.Context = []change.Pair{{Key: "actor", Value: "a"}}
		c.Source = []change.Pair{{Key: "partition", Value: "p"}}
	}
	return c
}

func spell(c *change.Change) string {
	var schemaID int64
	if c.Table != nil {
		schemaID = c.Table.SchemaID
	}
	return fmt.Sprintf(
		"%d %c %d %d %d %d %d %q %q %q %q %q",
		c.Seq,
		c.Op,
		schemaID,
		c.CopyID,
		c.LSN,
		c.TxID,
		c.CommitTime,
		c.Before,
		c.After,
		c.Details,
		c.Context,
		c.Source,
	)
}

func writeBatch(t testing.TB, writer *BatchWriter, changes ...*change.Change) []byte {
	for _, c := range changes {
		require.NoError(t, writer.Append(c))
	}
	var file bytes.Buffer
	require.NoError(t, writer.Finish(&file, BatchFooter{Number: 7, FirstSeq: 1, LastSeq: int64(len(changes))}, nil))
	return file.Bytes()
}

func TestBatchesGiveBackWhatWasWritten(t *testing.T) {
	tables := []*change.Table{textTable(1, 1), textTable(2, 5), textTable(3, 300)}
	writer := NewBatchWriter()
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		changes := make([]*change.Change, seed*seed*8)
		for i := range changes {
			changes[i] = randomChange(random, int64(i+1), tables)
		}
		batch, err := OpenBatch("key", writeBatch(t, writer, changes...))
		require.NoError(t, err)
		require.NoError(t, batch.Scan(func(c *change.Change) error {
			if got, want := spell(c), spell(changes[0]); got != want {
				t.Fatalf("seed %d:\n got %.500s\nwant %.500s", seed, got, want)
			}
			changes = changes[1:]
			return nil
		}))
		if len(changes) > 0 {
			t.Fatalf("seed %d: %d changes are missing", seed, len(changes))
		}
	}
}

func TestAppendingARowAllocatesNothing(t *testing.T) {
	c := &change.Change{Op: change.Insert, Table: textTable(1, 10), After: make(change.Row, 10)}
	for i := range c.After {
		c.After[i] = change.Text([]byte("some value"))
	}
	writer := NewBatchWriter()
	if allocations := testing.AllocsPerRun(50000, func() { _ = writer.Append(c) }); allocations > 0 {
		t.Fatalf("%v allocations a row", allocations)
	}
}

func TestAnyDamageToABatchIsAnError(t *testing.T) {
	file := writeBatch(
		t,
		NewBatchWriter(),
		randomChange(rand.New(rand.NewPCG(1, 1)), 1, []*change.Table{textTable(1, 2)}),
	)
	for i := range file {
		flipped := bytes.Clone(file)
		flipped[i] ^= 0x10
		for _, damaged := range [][]byte{flipped, file[:i]} {
			if _, err := OpenBatch("key", damaged); !errors.Is(err, store.ErrDamaged) {
				t.Fatalf("damage at byte %d: %v", i, err)
			}
		}
	}
}

// checkEncodings demands what Athena, Trino and Iceberg's Java reader all take.
func checkEncodings(t *testing.T, file []byte) (path string) {
	path = filepath.Join(t.TempDir(), "file.parquet")
	require.NoError(t, os.WriteFile(path, file, 0o600))
	got := testenv.DuckDB(
		t,
		fmt.Sprintf(
			`SELECT DISTINCT compression, list_has_all(['PLAIN', 'RLE', 'RLE_DICTIONARY'], split(encodings, ', ')) FROM parquet_metadata('%s')`,
			path,
		),
	)
	if got != "ZSTD|true" {
		t.Fatalf("compression and plain encodings: %s", got)
	}
	return path
}

func TestBatchEncodings(t *testing.T) {
	checkEncodings(
		t,
		writeBatch(t, NewBatchWriter(), randomChange(rand.New(rand.NewPCG(1, 1)), 1, []*change.Table{textTable(1, 2)})),
	)
}
