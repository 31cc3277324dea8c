package postgres

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/streamer/streamertest"
)

const testLimit = largeMessage

// frontendOf returns pgx's reader of these messages, behind a diverter.
func frontendOf(t *testing.T, kind int32, messages ...pgproto3.BackendMessage) (*pgproto3.Frontend, *diverter) {
	var stream []byte
	for _, message := range messages {
		var err error
		stream, err = message.Encode(stream)
		require.NoError(t, err)
	}
	var config pgconn.Config
	d := newDiverter(&config)
	frontend := config.BuildFrontend(iotest.HalfReader(bytes.NewReader(stream)), io.Discard)
	d.kind.Store(kind)
	return frontend, d
}

// trimmed returns a large message of pgoutput as the receiver passes it on.
func trimmed(t *testing.T, message []byte) []byte {
	frontend, d := frontendOf(t, copyDataType, &pgproto3.CopyData{Data: message})
	_, err := frontend.Receive()
	require.NoError(t, err)
	frame := newTrimmer(d.diverted, testLimit).appendFrame(nil)
	require.NoError(t, d.diverted.err)
	require.Zero(t, d.diverted.left)
	return slices.Collect(frames(frame))[0]
}

func tooLargeInsert(t *testing.T) []byte {
	row := appendTuple(nil, [][]byte{[]byte("9"), make([]byte, testLimit+1)})
	message := trimmed(t, xlog(9, 'I', uint32(ordersOID), byte('N'), row))
	require.Less(t, len(message), 100)
	return message
}

func TestARowThatNobodyReadsIsSkipped(t *testing.T) {
	large := &pgproto3.DataRow{Values: [][]byte{{}, nil, make([]byte, testLimit+1), []byte("last")}}
	small := &pgproto3.DataRow{Values: [][]byte{[]byte("small")}}
	frontend, d := frontendOf(t, dataRowType, large, large, small)

	for range 2 {
		dummy, err := frontend.Receive()
		require.NoError(t, err)
		require.Equal(t, &pgproto3.DataRow{Values: make([][]byte, 4)}, dummy)
	}
	values, sizes := newTrimmer(d.diverted, testLimit).dataRow()
	require.Equal(t, [][]byte{{}, nil, nil, []byte("last")}, values)
	require.Equal(t, []int{0, 0, testLimit + 1, 4}, sizes)

	message, err := frontend.Receive()
	require.NoError(t, err)
	require.Equal(t, small, message)
	require.Nil(t, d.diverted)
}

func TestManyValuesUnderTheLimitTakeBoundedMemory(t *testing.T) {
	row := appendTuple(nil, slices.Repeat([][]byte{make([]byte, testLimit)}, 4))
	message := trimmed(t, xlog(9, 'U', uint32(ordersOID), byte('O'), row, byte('N'), row))
	require.InDelta(t, 3*testLimit, len(message), 100)
}

func TestATooLargeChangeLeavesOneMarkerInItsTransaction(t *testing.T) {
	tests := map[string]struct{ rules, ops string }{
		"with no rule":          {ops: "sscs"},
		"in a dropped column":   {rules: "{orders: {columns: {note: drop}}}", ops: "scccc"},
		"in a row that is left": {rules: "{orders: {rows: {id: [1]}}}", ops: "sc"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			changes := withSession(t, test.rules, func(s *session) {
				s.options.MaxValueSize = testLimit
				createOrders(t, s)
				large := tooLargeInsert(t)
				play(t, s, beginMessage(200, 5), large, insertMessage(1, "1"), large, commitMessage(200))
				play(t, s, beginMessage(300, 6), large, commitMessage(300))
				require.Equal(t, test.rules == "", s.tracker.entries[ordersOID].needsCopy())
			})
			require.Equal(t, test.ops, streamertest.Ops(changes))
		})
	}
}

func TestASkippedChangeCountsWhenATransactionIsResumed(t *testing.T) {
	changes := withSession(t, "", func(s *session) {
		s.options.MaxValueSize = testLimit
		createOrders(t, s)
		first := [][]byte{beginMessage(300, 6), tooLargeInsert(t), insertMessage(1, "1")}
		play(t, s, first...)

		year2000 := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
		stored := resumePoint{Open: transaction{LSN: 300, XID: 6, Time: year2000}, Messages: s.tx.messages}
		s.overlap = newOverlap(stored, 201, 201)
		play(t, s, append(first, insertMessage(2, "2"), commitMessage(300))...)
	})
	require.Equal(t, "sscc", streamertest.Ops(changes))
	require.Equal(t, "2,null", changes[3].After)
}

func TestAReportThatIsTooLargeCountsAsMissed(t *testing.T) {
	withSession(t, "", func(s *session) {
		createOrders(t, s)
		s.secret.Store(&secret{token: "secret"})
		send := func(token string) {
			content := appendFrame(nil, []byte("{}"+strings.Repeat(" ", minReportSize)))
			message := xlog(9, 'M', byte(1), int64(9), []byte(internalPrefix+token+"\x00"), content)
			play(t, s, beginMessage(200, 5), trimmed(t, message), commitMessage(200))
		}
		send("guess")
		require.NotEmpty(t, s.tracker.entries[ordersOID].Watch)
		send("secret")
		require.Empty(t, s.tracker.entries[ordersOID].Watch)
	})
}
