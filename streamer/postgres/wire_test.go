package postgres

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

// readTuple reads a tuple of three columns, and reports whether it is valid.
func readTuple(data []byte) (row change.Row, length int, valid bool) {
	w := wire{rest: data}
	row = make(change.Row, 3)
	w.tuple(row, []int{0, 1, 2})
	return row, len(data) - len(w.rest), !w.bad && len(w.skipped) == 0
}

// referenceTuple is readTuple by pglogrepl. It adds the checks that pglogrepl lacks: of lengths, and of kinds of value.
func referenceTuple(data []byte) (row change.Row, length int, valid bool) {
	if !bytes.HasPrefix(data, []byte{0, 3}) {
		return nil, 0, false
	}
	// pglogrepl allocates whatever length a value claims, so the claims are checked first.
	at := 2
	for range 3 {
		if at+5 <= len(data) && data[at] != 'n' && data[at] != 'u' {
			at += 4 + int(binary.BigEndian.Uint32(data[at+1:]))
		} else if at >= len(data) || data[at] != 'n' && data[at] != 'u' {
			return nil, 0, false
		}
		at++
	}
	if at > len(data) {
		return nil, 0, false
	}

	var tuple pglogrepl.TupleData
	length, err := tuple.Decode(data)
	if err != nil {
		return nil, 0, false
	}
	for _, column := range tuple.Columns {
		switch column.DataType {
		case 'u':
			row = append(row, change.Value{})
		case 'n':
			row = append(row, change.Value{Presence: change.Null})
		case 't':
			row = append(row, change.Text(column.Data))
		default:
			return nil, 0, false
		}
	}
	return row, length, true
}

// FuzzTuple requires that our reader of rows accepts exactly the valid tuples, and finds pglogrepl's values in them.
func FuzzTuple(f *testing.F) {
	f.Add(appendTuple(nil, [][]byte{[]byte("a"), nil, {}}))
	f.Add([]byte("\x00\x03unt\x00\x00\x00\x02hi and more"))
	f.Add([]byte("\x00\x03utn"))
	f.Add([]byte("\x00\x03nut\xff\xff\xff\xff"))
	f.Add([]byte("\x00\x03nnb\x00\x00\x00\x01x"))
	f.Add([]byte("\x00\x02nnn"))
	f.Fuzz(func(t *testing.T, data []byte) {
		want, wantLength, wantValid := referenceTuple(data)
		row, length, valid := readTuple(data)
		require.Equal(t, wantValid, valid)
		if valid {
			require.Equal(t, wantLength, length)
			require.Equal(t, want, row)
		}
	})
}

// FuzzTupleRoundTrip requires that any values come back as they were written, and that no part of a tuple is one.
func FuzzTupleRoundTrip(f *testing.F) {
	f.Add("first", "")
	f.Add("\x00\xff", "nut")
	f.Fuzz(func(t *testing.T, first, last string) {
		want := change.Row{change.Text([]byte(first)), {Presence: change.Null}, change.Text([]byte(last))}
		data := appendTuple(nil, [][]byte{[]byte(first), nil, []byte(last)})
		row, length, valid := readTuple(data)
		require.True(t, valid)
		require.Len(t, data, length)
		require.Equal(t, want, row)

		for end := range data {
			_, _, valid := readTuple(data[:end])
			require.False(t, valid, "the first %d bytes", end)
		}
	})
}

func TestATupleGoesToItsPositionsWithNoAllocation(t *testing.T) {
	data := appendTuple(nil, [][]byte{[]byte("a"), []byte("dropped"), []byte("c")})
	row := make(change.Row, 2)
	positions := []int{1, -1, 0}
	allocations := testing.AllocsPerRun(10, func() {
		w := wire{rest: data}
		w.tuple(row, positions)
	})
	require.Zero(t, allocations)
	require.Equal(t, change.Row{change.Text([]byte("c")), change.Text([]byte("a"))}, row)
}
