package kafka

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/kafka/envelope"
)

func TestWhereASnapshotBegins(t *testing.T) {
	lost := snapshotMark{Open: true}
	running := snapshotMark{Open: true, Origin: "5 ", RowTime: 1}
	for name, c := range map[string]struct {
		mark       snapshotMark
		partitions int
		offset     int64
		edge, lsn  string
		want       bool
	}{
		"after a change":                {partitions: 1, offset: 3, edge: "true", want: true},
		"after lost records":            {mark: lost, partitions: 1, offset: 3, edge: "true"},
		"marked after lost records":     {mark: lost, partitions: 1, offset: 3, edge: "first", want: true},
		"once all records had expired":  {mark: lost, partitions: 1, offset: 10, edge: "true", want: true},
		"the same snapshot":             {mark: running, partitions: 1, offset: 3, edge: "true", lsn: "5"},
		"another position":              {mark: running, partitions: 1, offset: 3, edge: "true", lsn: "6", want: true},
		"another partition came first":  {mark: running, partitions: 2, offset: 11, edge: "first", lsn: "5"},
		"a new one in any partition":    {mark: running, partitions: 2, offset: 11, edge: "true", lsn: "6", want: true},
		"older than a partition's loss": {mark: lost, partitions: 2, offset: 3, edge: "first"},
	} {
		r := record{Record: &kgo.Record{Offset: c.offset}}
		r.event = envelope.Event{Snapshot: true, Edge: c.edge, Time: time.Hour.Microseconds()}
		r.event.Source = []change.Pair{{Key: "lsn", Value: c.lsn}}
		p := partition{topicPartitions: c.partitions, WholeFrom: 10}
		require.Equal(t, c.want, c.mark.begins(&p, &r), name)
	}
}
