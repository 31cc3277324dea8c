package pgcharset

// This file knows how each encoding lays its characters out. What they mean is learnt from the server.

const (
	// In EUC, these bytes start a character of the second and the third code set.
	shift2 = 0x8e
	shift3 = 0x8f
	// Every other byte of an EUC character is in this range.
	firstEUCByte = 0xa1
	lastEUCByte  = 0xfe
	// lastTaiwanesePlane is the highest byte that follows shift2 in EUC_TW.
	lastTaiwanesePlane = 0xa7
)

// Converts reports whether a database's encoding needs a Charset. The bytes of SQL_ASCII have no known meaning,
// and the server cannot convert MULE_INTERNAL to UTF-8.
func Converts(encoding string) bool {
	switch encoding {
	case "", "UTF8", "SQL_ASCII", "MULE_INTERNAL":
		return false
	}
	return true
}

// codeWidth returns the bytes of a character that is not ASCII, by its first.
func codeWidth(encoding string, first byte) int {
	switch {
	case !isEUC(encoding):
		return 1
	case first == shift2 && encoding == "EUC_TW":
		return 4
	case first == shift3:
		return 3
	}
	return 2
}

// Codes is every code that an encoding may have outside ASCII: each of the prefixes, followed by each last byte
// from Low to High.
type Codes struct {
	Prefixes  [][]byte
	Low, High byte
}

// CodesOf returns the codes about which the server must be asked.
func CodesOf(encoding string) Codes {
	if !isEUC(encoding) {
		return Codes{Prefixes: [][]byte{nil}, Low: 0x80, High: 0xff}
	}

	codes := Codes{Low: firstEUCByte, High: lastEUCByte}
	addRows := func(lead ...byte) {
		for row := byte(firstEUCByte); row <= lastEUCByte; row++ {
			prefix := append([]byte{}, lead...)
			codes.Prefixes = append(codes.Prefixes, append(prefix, row))
		}
	}
	addRows()
	switch encoding {
	case "EUC_JP", "EUC_JIS_2004":
		codes.Prefixes = append(codes.Prefixes, []byte{shift2})
		addRows(shift3)
	case "EUC_TW":
		for plane := byte(firstEUCByte); plane <= lastTaiwanesePlane; plane++ {
			addRows(shift2, plane)
		}
	}
	return codes
}
