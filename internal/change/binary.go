package change

import "encoding/binary"

// The binary form holds changes and rows while a step works on them. It is never stored, so its reader trusts it.

// AppendRow writes a row.
func AppendRow(data []byte, row Row) []byte {
	data = binary.AppendUvarint(data, uint64(len(row)))
	for _, value := range row {
		data = append(binary.AppendUvarint(data, uint64(value.Presence)+uint64(len(value.Text))), value.Text...)
	}
	return data
}

// ReadRow reverses AppendRow. The row reuses the memory of into, and its values point into data.
func ReadRow(data []byte, into Row) (row Row, rest []byte) {
	r := reader{data}
	return r.row(into), r.rest
}

// AppendChange writes a change. Equal changes, and only those, give equal bytes.
func AppendChange(data []byte, c *Change) []byte {
	var schemaID int64
	if c.Table != nil {
		schemaID = c.Table.SchemaID
	}
	for _, number := range [...]int64{schemaID, c.Seq, int64(c.Op), c.CopyID, c.LSN, c.TxID, c.CommitTime} {
		data = binary.AppendUvarint(data, uint64(number))
	}
	data = AppendRow(AppendRow(data, c.Before), c.After)
	for _, pairs := range [...][]Pair{c.Details, c.Context, c.Source} {
		data = binary.AppendUvarint(data, uint64(len(pairs)))
		for _, pair := range pairs {
			data = append(binary.AppendUvarint(data, uint64(len(pair.Key))), pair.Key...)
			data = append(binary.AppendUvarint(data, uint64(len(pair.Value))), pair.Value...)
		}
	}
	return data
}

// ReadChange reverses AppendChange, given a way to find a description by its SchemaID.
func ReadChange(data []byte, describe func(schemaID int64) *Table, c *Change) (rest []byte) {
	r := reader{data}
	c.Table, c.Seq, c.Op, c.CopyID = describe(r.number()), r.number(), Op(r.number()), r.number()
	c.LSN = r.number()
	c.TxID = r.number()
	c.CommitTime = r.number()
	c.Before, c.After = r.row(c.Before), r.row(c.After)
	c.Details, c.Context, c.Source = r.pairs(c.Details), r.pairs(c.Context), r.pairs(c.Source)
	return r.rest
}

type reader struct{ rest []byte }

func (r *reader) number() int64 {
	number, size := binary.Uvarint(r.rest)
	r.rest = r.rest[size:]
	return int64(number)
}

func (r *reader) take(size int64) []byte {
	taken := r.rest[:size:size]
	r.rest = r.rest[size:]
	return taken
}

func (r *reader) row(into Row) Row {
	into = into.Blank(int(r.number()))
	for i := range into {
		if head := r.number(); head < int64(Present) {
			into[i].Presence = Presence(head)
		} else {
			into[i] = Text(r.take(head - int64(Present)))
		}
	}
	return into
}

func (r *reader) pairs(into []Pair) []Pair {
	into = into[:0]
	for range r.number() {
		into = append(into, Pair{Key: string(r.take(r.number())), Value: string(r.take(r.number()))})
	}
	return into
}
