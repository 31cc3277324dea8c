package kafka

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// delivery is a keyless table's insert, and whether the archive has it already.
type delivery struct {
	why, source string
	value, sent int
	duplicate   bool
}

func checkDeliveries(t *testing.T, deliveries []delivery) {
	t.Helper()
	var f follower
	var p partition
	for offset, d := range deliveries {
		const value = `{"op": "c", "ts_ms": %d, "after": {"n": %d}, "source": {"db": "a", "table": "t", "ts_ms": 1, %s}}`
		e, err := f.decode(t.Context(), &kgo.Record{Value: fmt.Appendf(nil, value, 1+d.sent, d.value, d.source)})
		require.NoError(t, err)
		require.Equal(t, d.duplicate, f.isDuplicate(&p, int64(offset), &e), d.why)
	}
}

func TestRedeliveriesOfPostgreSQL(t *testing.T) {
	at := func(commitBefore, txID, lsn int) string {
		return fmt.Sprintf(`"sequence": "[\"%d\",\"%d\"]", "lsn": %[2]d, "txId": %d`, commitBefore, lsn, txID)
	}
	checkDeliveries(t, []delivery{
		{why: "the first", source: at(10, 2, 50)},
		{why: "a transaction that began earlier and ended later", source: at(60, 1, 20)},
		{why: "COPY gives its rows one LSN", source: at(60, 1, 20), value: 1},
		{why: "even equal ones", source: at(60, 1, 20), value: 1},
		{why: "a restart", source: at(10, 2, 50), duplicate: true},
		{why: "the first equal row again", source: at(60, 1, 20), value: 1, duplicate: true},
		{why: "the second again", source: at(60, 1, 20), value: 1, duplicate: true},
		{why: "a third, which is new", source: at(60, 1, 20), value: 1},
		{why: "a restart at the last LSN", source: at(10, 1, 20), value: 1, sent: 60_000, duplicate: true},
		{why: "the transaction goes on, with another sequence", source: at(10, 1, 30), sent: 60_000},
	})
}

func TestRedeliveriesOfMySQL(t *testing.T) {
	at := func(server, file, pos, row int) string {
		return fmt.Sprintf(`"server_id": %d, "file": "bin.%06d", "pos": %d, "row": %d`, server, file, pos, row)
	}
	checkDeliveries(t, []delivery{
		{why: "the first", source: at(1, 999_999, 900, 0)},
		{why: "an equal row of the same event", source: at(1, 999_999, 900, 1)},
		{why: "that again", source: at(1, 999_999, 900, 1), duplicate: true},
		{why: "the next event of a compressed transaction", source: at(1, 999_999, 900, 0), value: 1},
		{why: "the next file", source: at(1, 1_000_000, 4, 0)},
		{why: "a restart", source: at(1, 999_999, 900, 0), duplicate: true},
		{why: "another server", source: at(2, 1, 4, 0)},
	})
}
