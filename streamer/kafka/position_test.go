package kafka

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/streamer"
)

func TestAStoredPartitionComesBackUnchanged(t *testing.T) {
	const stored = `{"topic_id": "x", "next": 9, "epoch": 2, "deleted": true,
		"marks": {"db.s.t": {"position": "p", "time": 3}}, "window": [4, 6]}`
	var p partition
	require.NoError(t, json.Unmarshal([]byte(stored), &p))
	encoded, err := json.Marshal(p)
	require.NoError(t, err)
	require.JSONEq(t, stored, string(encoded))
}

func TestResumeOffset(t *testing.T) {
	p := partition{Next: 9, Epoch: 2}
	require.Equal(t, kgo.EpochOffset{Offset: 9, Epoch: 2}, p.resumeOffset(0).EpochOffset())
	p.Window = newReplayWindow(4, 6)
	require.EqualValues(t, 4, p.resumeOffset(0).EpochOffset().Offset)
	require.EqualValues(t, 5, p.resumeOffset(5).EpochOffset().Offset, "retention has removed the window's start")
}

func TestLossInAPartition(t *testing.T) {
	b := brokerPartition{name: partitionName{topic: "shop.t", number: 1}, topicID: "x", start: 10, end: 20}
	lossAt := func(topicID string, next int64) string { return (&partition{TopicID: topicID, Next: next}).lossIn(b) }
	require.Empty(t, lossAt("x", 10))
	require.Empty(t, lossAt("x", 20))
	require.Equal(t, "shop.t/1 has lost the offsets from 7 to 9", lossAt("x", 7))
	require.Contains(t, lossAt("x", 21), "replaced or cut short")
	require.Contains(t, lossAt("y", 15), "replaced or cut short")
}

func TestAPartitionRemembersEveryTable(t *testing.T) {
	users := change.Name{Schema: "shop", Name: "users"}
	var p partition
	for _, name := range []change.Name{orders, orders, users, orders, users} {
		p.noteTable(name)
	}
	require.Equal(t, users, p.Table)
	require.Equal(t, []change.Name{orders, users}, p.Others)
}

func TestANodeKeepsItsLatestLag(t *testing.T) {
	var p position
	p.Nodes = map[string]vitals.Node{}
	p.noteNode("a", time.Unix(10, 0), 7e6)
	p.noteNode("a", time.Unix(9, 0), 1e6)
	p.noteNode("fast clock", time.Unix(10, 0), 11e6)
	require.EqualValues(t, 3, p.Nodes["a"].LagSeconds)
	require.Zero(t, p.Nodes["fast clock"].LagSeconds)
}

func TestWhichTopicsAreRead(t *testing.T) {
	s, err := New(Options{SourceOptions: streamer.SourceOptions{URL: "kafka://127.0.0.1:9092/shop.*"}})
	require.NoError(t, err)
	for topic, want := range map[string]bool{"shop": true, "shop.public.t": true, "shopping.t": false, "x.shop": false} {
		require.Equal(t, want, s.readsTopic(topic), topic)
	}

	_, err = New(Options{SourceOptions: streamer.SourceOptions{URL: "kafka://127.0.0.1:9092"}})
	require.ErrorContains(t, err, "names no topics")
}
