package audit

// Two sets of changes are compared by adding up the changes' hashes, which needs no sorting and no memory.
// The hashes are salted afresh for each proof, so a compactor cannot pick wrong rows with the right sum.

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
)

// hashSum is a sum of SHA-256 hashes, as four words that each wrap around.
type hashSum [4]uint64

// tableSums has a hashSum for each table id.
type tableSums map[int64]hashSum

func (s tableSums) add(other tableSums) {
	for table, addend := range other {
		sum := s[table]
		for i := range sum {
			sum[i] += addend[i]
		}
		s[table] = sum
	}
}

func (s tableSums) subtract(other tableSums) {
	for table, subtrahend := range other {
		sum := s[table]
		for i := range sum {
			sum[i] -= subtrahend[i]
		}
		s[table] = sum
	}
}

// summer adds up the hashes of the changes that one goroutine reads.
type summer struct {
	sums tableSums
	// buffer starts with saltSize bytes of salt, and is reused for each change.
	buffer   []byte
	saltSize int
}

func newSummer(salt string) *summer {
	return &summer{sums: tableSums{}, buffer: []byte(salt), saltSize: len(salt)}
}

func (s *summer) add(c *change.Change) {
	s.buffer = change.AppendChange(s.buffer[:s.saltSize], c)
	hash := sha256.Sum256(s.buffer)

	table := manifests.TableOf(c)
	sum := s.sums[table]
	for i := range sum {
		sum[i] += binary.LittleEndian.Uint64(hash[8*i:])
	}
	s.sums[table] = sum
}
