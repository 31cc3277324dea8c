package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
)

// A batch or manifest carries its own SHA-256, taken with zeros in that place, because nothing else vouches for the newest one.
const checksumTag = "waltrail-sha256:"

var zeros = strings.Repeat("0", 2*sha256.Size)

// BlankChecksum keeps the place for FillChecksum. Nothing that users choose may follow it in the file.
var BlankChecksum = checksumTag + zeros

// FillChecksum writes a file's checksum into its BlankChecksum.
func FillChecksum(file []byte) error {
	field, sum, err := checksum(file)
	copy(field, sum)
	return err
}

// CheckChecksum fails if the file changed after FillChecksum.
func CheckChecksum(file []byte) error {
	field, want, err := checksum(file)
	if err == nil && string(field) != want {
		return errors.New("its checksum does not match")
	}
	return err
}

func checksum(file []byte) (field []byte, want string, err error) {
	start := bytes.LastIndex(file, []byte(checksumTag)) + len(checksumTag)
	end := start + len(zeros)
	if start < len(checksumTag) || end > len(file) {
		return nil, "", errors.New("it has no checksum")
	}
	hash := sha256.New()
	hash.Write(file[:start])
	hash.Write([]byte(zeros))
	hash.Write(file[end:])
	return file[start:end], hex.EncodeToString(hash.Sum(nil)), nil
}
