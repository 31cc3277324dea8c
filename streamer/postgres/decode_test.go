package postgres

import (
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/streamer/streamertest"
)

// xlog returns one of pgoutput's messages, with its header, from fields that encoding/binary can write.
func xlog(lsn int64, kind byte, fields ...any) []byte {
	var message []byte
	for _, field := range append([]any{byte('w'), lsn, int64(0), int64(0), kind}, fields...) {
		message, _ = binary.Append(message, binary.BigEndian, field)
	}
	return message
}

func beginMessage(lsn int64, xid uint32) []byte { return xlog(0, 'B', lsn, int64(0), xid) }

func commitMessage(lsn int64) []byte { return xlog(lsn, 'C', byte(0), lsn, lsn+1, int64(0)) }

func insertMessage(lsn int64, id string) []byte {
	return xlog(lsn, 'I', uint32(ordersOID), byte('N'), appendTuple(nil, [][]byte{[]byte(id), nil}))
}

func play(t *testing.T, s *session, messages ...[]byte) {
	var buffer []byte
	for _, message := range messages {
		buffer = appendFrame(buffer, message)
	}
	require.NoError(t, s.handleBuffer(t.Context(), buffer))
}

func TestUnsentValuesAreAbsentAndNotNull(t *testing.T) {
	oldKey := appendTuple(nil, [][]byte{[]byte("1"), nil})
	unchangedToast := []byte("\x00\x02t\x00\x00\x00\x012u")
	changes := withSession(t, "", func(s *session) {
		createOrders(t, s)
		play(t, s,
			beginMessage(200, 5),
			insertMessage(1, "1"),
			xlog(2, 'U', uint32(ordersOID), byte('K'), oldKey, byte('N'), unchangedToast),
			xlog(3, 'D', uint32(ordersOID), byte('K'), oldKey),
			xlog(4, 'T', uint32(1), byte(0), uint32(ordersOID)),
			commitMessage(200))
		require.EqualValues(t, 201, s.lsn)
		require.ErrorIs(t, s.handle(t.Context(), insertMessage(5, "1")), errMalformed, "outside a transaction")
	})
	require.Equal(t, "scudt", streamertest.Ops(changes))
	require.Equal(t, "1,null", changes[1].After)
	require.Equal(t, "1,-", changes[2].Before)
	require.Equal(t, "2,-", changes[2].After)
	require.Equal(t, "1,-", changes[3].Before)
}

func TestAResumedStreamSkipsWhatTheArchiveHasOrRecordsAGap(t *testing.T) {
	tests := map[string]struct {
		xid uint32
		ops string
	}{
		"the same transaction": {xid: 6, ops: "sc"},
		"another at that LSN":  {xid: 7, ops: "sgcc"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			changes := withSession(t, "", func(s *session) {
				createOrders(t, s)
				// The archive ends with transaction 5 and the first change of transaction 6.
				year2000 := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
				stored := resumePoint{
					Last:     transaction{LSN: 200, XID: 5, Time: year2000},
					Open:     transaction{LSN: 300, XID: 6, Time: year2000},
					Messages: 1,
				}
				s.overlap = newOverlap(stored, 201, 150)

				play(t, s, beginMessage(200, 5), insertMessage(1, "1"), commitMessage(200))
				require.False(t, s.confirming.Load())
				require.False(t, s.betweenTransactions())
				play(t, s, beginMessage(300, test.xid), insertMessage(2, "2"), insertMessage(3, "3"), commitMessage(300))
				require.True(t, s.confirming.Load())
			})
			require.Equal(t, test.ops, streamertest.Ops(changes))
			require.Equal(t, "3,null", changes[len(changes)-1].After)
		})
	}
}

func TestAContextIsPutBeforeTheRowsThatOvertookIt(t *testing.T) {
	earlier := insertMessage(10, "1")
	overtaking := insertMessage(20, "2")
	late := xlog(20, 'M', byte(1), int64(20), []byte(contextPrefix+"\x00"), uint32(0))
	var rows sameLSNRows
	var buffer []byte
	for _, message := range [][]byte{earlier, overtaking, late} {
		buffer = rows.add(buffer, message)
	}
	require.Equal(t, [][]byte{earlier, late, overtaking}, slices.Collect(frames(buffer)))
	require.Len(t, buffer, rows.readyBytes(buffer))
}
