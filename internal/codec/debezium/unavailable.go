package debezium

import (
	"crypto/md5"
	"strings"

	"github.com/google/uuid"
)

// Unavailable is Debezium's stand-in for a large value that the source did not send again.
const Unavailable = "__debezium_unavailable_value"

// UnavailableUUID is the same as a name-based UUID with no namespace.
var UnavailableUUID = func() string {
	sum := md5.Sum([]byte(Unavailable))
	sum[6], sum[8] = sum[6]&0x0f|0x30, sum[8]&0x3f|0x80
	return uuid.UUID(sum).String()
}()

// writeUnavailable writes the stand-in where Debezium has one for the type, and otherwise null.
func (s schema) writeUnavailable(w writer) {
	switch {
	case s.Name == textNames["uuid"]:
		w.present()
		w.text([]byte(UnavailableUUID))
	case s.Type == "string":
		w.present()
		w.text([]byte(Unavailable))
	case s.Type == "bytes" && s.Name == "":
		w.present()
		w.binary([]byte(Unavailable))
	case s.Type == "array" && (s.Items.Type == "string" || s.Items.Type == "bytes" && s.Items.Name == ""):
		w.present()
		w.open('[')
		w.item()
		s.Items.writeUnavailable(w)
		w.close(']')
	case s.Type == "array" && strings.HasPrefix(s.Items.Type, "int"):
		w.present()
		w.open('[')
		for _, letter := range Unavailable {
			w.item()
			w.present()
			w.integer(int64(letter))
		}
		w.close(']')
	default:
		w.null()
	}
}
