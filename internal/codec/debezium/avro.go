package debezium

import (
	"encoding/binary"
	"math"

	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// avroWriter implements writer for Avro's binary encoding.
//
// An optional value is the union ["null", T], so it starts with the index 0 or 1. An array or a map is a series of
// counted blocks that ends with an empty one. Each item gets a block of its own, since their number is not known ahead.
type avroWriter struct{ out []byte }

func (w *avroWriter) buffer() *[]byte     { return &w.out }
func (w *avroWriter) null()               { w.integer(0) }
func (w *avroWriter) present()            { w.integer(1) }
func (w *avroWriter) integer(value int64) { w.out = binary.AppendVarint(w.out, value) }
func (w *avroWriter) text(text []byte)    { w.binary(text) }
func (w *avroWriter) open(container)      {}
func (w *avroWriter) field(string)        {}
func (w *avroWriter) item()               { w.integer(1) }

func (w *avroWriter) boolean(value bool) {
	if value {
		w.out = append(w.out, 1)
	} else {
		w.out = append(w.out, 0)
	}
}

func (w *avroWriter) float(text []byte, bits int) bool {
	value, ok := pgtext.ParseFloat(text, bits)
	if bits == 32 {
		w.out = binary.LittleEndian.AppendUint32(w.out, math.Float32bits(float32(value)))
	} else {
		w.out = binary.LittleEndian.AppendUint64(w.out, math.Float64bits(value))
	}
	return ok
}

func (w *avroWriter) binary(value []byte) {
	w.integer(int64(len(value)))
	w.out = append(w.out, value...)
}

func (w *avroWriter) close(kind container) {
	if kind != structKind {
		w.integer(0)
	}
}

func (w *avroWriter) entry(key []byte) {
	w.item()
	w.text(key)
}
