package mysql

import (
	"bytes"
	"encoding/binary"

	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

// The codes of a query event's status variables.
const (
	statusFlags         = 0
	statusSQLMode       = 1
	statusAutoIncrement = 3
	statusCharsets      = 4
	statusTimeZone      = 5
	statusCatalog       = 6
	statusTimeNames     = 7
	statusCharsetOfDB   = 8
	statusUpdatedTables = 9
	statusSourceSize    = 10
	statusInvoker       = 11
	statusDatabases     = 12
)

// statusVariables is how a statement ran.
type statusVariables struct {
	mode mysqlddl.Mode
	// collation is the client's.
	collation uint64
	// databases has those whose tables a write has opened, also in triggers and functions. It is nil if the server
	// does not say.
	databases []string
}

// readStatusVariables reads those of a query event. Each is a code and a value whose size depends on the code, so
// reading stops at the first unknown code. The server writes the ones that matter before any such.
func readStatusVariables(status []byte) (found statusVariables) {
	for len(status) > 2 {
		code := status[0]
		value := status[1:]
		size := statusSize(code, value)
		if size < 0 || size > len(value) {
			break
		}

		switch code {
		case statusSQLMode:
			found.mode = mysqlddl.Mode(binary.LittleEndian.Uint64(value))
		case statusCharsets:
			found.collation = uint64(binary.LittleEndian.Uint16(value))
		case statusDatabases:
			found.databases = readDatabases(value)
		}
		status = value[size:]
	}
	return found
}

// statusSize returns the bytes of a status variable's value, or -1 if they are unknown.
func statusSize(code byte, value []byte) int {
	switch code {
	case statusTimeNames, statusCharsetOfDB:
		return 2
	case statusFlags, statusAutoIncrement, statusSourceSize:
		return 4
	case statusCharsets:
		return 6
	case statusSQLMode, statusUpdatedTables:
		return 8
	case statusTimeZone, statusCatalog:
		return 1 + int(value[0])
	case statusInvoker:
		// The user and the host each have their length before them.
		if host := 1 + int(value[0]); host < len(value) {
			return host + 1 + int(value[host])
		}
	case statusDatabases:
		// Nothing after it matters.
		return len(value)
	}
	return -1
}

// readDatabases reads a count, and then names that each end in a zero byte. A higher count means that they are unknown.
func readDatabases(value []byte) (names []string) {
	const maxDatabases = 16
	count := int(value[0])
	if count > maxDatabases {
		return nil
	}
	rest := value[1:]
	for range count {
		name, after, found := bytes.Cut(rest, []byte{0})
		if !found || len(name) == 0 {
			return nil
		}
		names = append(names, string(name))
		rest = after
	}
	return names
}
