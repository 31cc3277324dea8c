package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
)

// A batch or manifest carries its own SHA-256, because no later file vouches for the newest one. The file is written
// with zeros behind checksumTag and hashed, and the hash then replaces the zeros.

// checksumTag comes right before the checksum. Its last occurrence in a file counts.
const checksumTag = "waltrail-sha256:"

var zeros = strings.Repeat("0", 2*sha256.Size)

// BlankChecksum is the placeholder that FillChecksum fills in. No text that users choose may follow it in the file,
// since that could contain the tag.
var BlankChecksum = checksumTag + zeros

// FillChecksum writes a file's checksum into its BlankChecksum.
func FillChecksum(file []byte) error {
	field, sum, err := checksum(file)
	if err != nil {
		return err
	}
	copy(field, sum)
	return nil
}

// CheckChecksum fails if the file changed after FillChecksum.
func CheckChecksum(file []byte) error {
	field, sum, err := checksum(file)
	if err != nil {
		return err
	}
	if string(field) != sum {
		return errors.New("its checksum does not match")
	}
	return nil
}

// checksum returns the part of the file that holds its checksum, and the checksum that belongs there.
func checksum(file []byte) (field []byte, sum string, err error) {
	tag := bytes.LastIndex(file, []byte(checksumTag))
	start := tag + len(checksumTag)
	end := start + len(zeros)
	if tag < 0 || end > len(file) {
		return nil, "", errors.New("it has no checksum")
	}

	hash := sha256.New()
	hash.Write(file[:start])
	hash.Write([]byte(zeros))
	hash.Write(file[end:])
	return file[start:end], hex.EncodeToString(hash.Sum(nil)), nil
}
