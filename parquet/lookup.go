package parquet

import (
	"cmp"
	"slices"

	pq "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/bloom"
	"github.com/parquet-go/parquet-go/format"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
)

// lookupWindow spans most footers of a few row groups.
const lookupWindow = 16 << 10

// Lookup reads single row groups of a stored history file. Pages are checked by their CRC, and the file's hash is not.
type Lookup struct {
	*History
	body *store.Ranged
}

// OpenLookup reads the footer. Errors name the file by key.
func OpenLookup(key string, body *store.Ranged) (*Lookup, error) {
	body.Window = lookupWindow
	// A failed request must not pass for damage.
	if _, err := body.ReadAt(make([]byte, 1), body.Size()-1); err != nil {
		return nil, err
	}
	history, err := OpenHistory(key, body)
	return &Lookup{history, body}, err
}

// Groups returns the number of row groups.
func (l *Lookup) Groups() int { return len(l.file.RowGroups()) }

func (l *Lookup) chunk(group, leaf int) *format.ColumnMetaData {
	return &l.file.Metadata().RowGroups[group].Columns[leaf].MetaData
}

func (l *Lookup) spans(group, column int, first, last int64) bool {
	s := l.chunk(group, len(l.Fields)+column).Statistics
	return s.MinValue != nil && BoundInteger(s.MinValue) <= last && BoundInteger(s.MaxValue) >= first
}

// HasSeqs reports whether a group may have a change with a seq from first to last.
func (l *Lookup) HasSeqs(group int, first, last int64) bool {
	return l.spans(group, historySeq, first, last)
}

// HasTransaction reports whether a group may have a change of a transaction.
func (l *Lookup) HasTransaction(group int, id int64) bool { return l.spans(group, historyTxID, id, id) }

// HasTable reports whether a group may have a change of a table or partition.
func (l *Lookup) HasTable(group int, id int64) bool { return l.spans(group, historyTableID, id, id) }

// HasOp reports whether a group may have a change of an operation.
func (l *Lookup) HasOp(group int, op change.Op) bool {
	s := l.chunk(group, len(l.Fields)+historyOp).Statistics
	return string(s.MinValue) <= opNames[op] && opNames[op] <= string(s.MaxValue)
}

func bloomHash(value pq.Value) uint64 { return bloom.XXH64{}.Sum64(value.Bytes()) }

// HasKey reports whether a group may have a change whose old or new row has one of a probe's values. Any goroutine may call it.
func (l *Lookup) HasKey(group int, p *Probe) (bool, error) {
	leaf := slices.IndexFunc(l.Fields, func(f Field) bool { return f.ID == p.Field })
	if leaf < 0 {
		return false, nil
	}
	chunk := l.chunk(group, leaf)
	// The filter's header is shorter than one of its blocks.
	blocks := uint64(chunk.BloomFilterLength / bloom.BlockSize)
	end := chunk.BloomFilterOffset + int64(chunk.BloomFilterLength)
	if p.useless || chunk.BloomFilterLength < bloom.BlockSize {
		return p.useless || chunk.Statistics.NullCount < chunk.NumValues || !slices.Contains(l.Key, p.Field), nil
	}
	var whole []byte
	for _, candidate := range p.values {
		hash := bloomHash(valueOfBound(pq.Kind(chunk.Type), candidate))
		at := int64((hash>>32)*blocks>>32) * bloom.BlockSize
		start := end - int64(blocks)*bloom.BlockSize
		var block []byte
		var err error
		if len(p.values) <= 4 {
			block, err = l.body.Fetch(store.Span{Start: start + at, End: start + at + bloom.BlockSize})
		} else if whole == nil {
			whole, err = l.body.Fetch(store.Span{Start: start, End: end})
		}
		if err != nil {
			return false, err
		}
		if whole != nil {
			block = whole[at:][:bloom.BlockSize]
		}
		if bloom.MakeSplitBlockFilter(block)[0].Check(uint32(hash)) {
			return true, nil
		}
	}
	return false, nil
}

// ScanGroup is Scan for one group. With headers, the changes come without their rows.
func (l *Lookup) ScanGroup(group int, bindings Bindings, headers bool, visit func(*change.Change) error) error {
	leaves := make([]int, len(l.file.Schema().Columns()))
	var spans []store.Span
	for leaf := range leaves {
		if column := leaf - len(
			l.Fields,
		); headers &&
			(column < 0 || column >= historyBefore && column < historyContext) {
			leaves[leaf] = noLeaf
			continue
		}
		chunk := l.chunk(group, leaf)
		start := cmp.Or(chunk.DictionaryPageOffset, chunk.DataPageOffset)
		if n := len(spans); n == 0 || spans[n-1].End != start {
			spans = append(spans, store.Span{Start: start})
		}
		leaves[leaf] = leaf
		spans[len(spans)-1].End = start + chunk.TotalCompressedSize
	}
	if err := l.body.Prefetch(spans); err != nil {
		return err
	}
	d := historyDecoder{
		layouts: layouts{footer: l.HistoryFooter, bindings: bindings, known: map[int64]*layout{}},
		headers: headers,
	}
	return scanGroup(l.file, group, leaves, d.decode, func() error { return visit(&d.change) }, l.damaged)
}
