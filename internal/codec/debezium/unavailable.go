package debezium

import (
	"crypto/md5"
	"strings"

	"github.com/google/uuid"
)

// Unavailable is Debezium's placeholder for a TOAST value that the source did not send again.
const Unavailable = "__debezium_unavailable_value"

// UnavailableUUID is the placeholder for a UUID: the name-based UUID of Unavailable, with no namespace.
var UnavailableUUID = func() string {
	sum := md5.Sum([]byte(Unavailable))
	sum[6] = sum[6]&0x0f | 0x30 // version 3
	sum[8] = sum[8]&0x3f | 0x80 // the variant of RFC 4122
	return uuid.UUID(sum).String()
}()

func (s schema) isPlainBytes() bool { return s.Type == "bytes" && s.Name == "" }

// writeUnavailable writes Debezium's placeholder for the schema's type, or null if it has none.
func (s schema) writeUnavailable(w writer) {
	switch {
	case s.Name == uuidName:
		w.present()
		w.text([]byte(UnavailableUUID))
	case s.Type == "string":
		w.present()
		w.text([]byte(Unavailable))
	case s.isPlainBytes():
		w.present()
		w.binary([]byte(Unavailable))
	case s.Type == "array" && (s.Items.Type == "string" || s.Items.isPlainBytes()):
		w.present()
		w.open(arrayKind)
		w.item()
		s.Items.writeUnavailable(w)
		w.close(arrayKind)
	case s.Type == "array" && strings.HasPrefix(s.Items.Type, "int"):
		// An array of integers gets the codes of the placeholder's letters.
		w.present()
		w.open(arrayKind)
		for _, letter := range Unavailable {
			w.item()
			w.present()
			w.integer(int64(letter))
		}
		w.close(arrayKind)
	default:
		w.null()
	}
}
