package streamer

import "math/bits"

// ValuesPerChange is how many values of the largest size fit into one change. That leaves room for the old and the
// new row of an update, and for their other columns.
const ValuesPerChange = 3

const (
	// valuesInMemory is how many values of the largest size the streamer's memory must hold. At worst it has four
	// changes at once: one as it was received, compressed and in its batch, and one that a copy has read.
	valuesInMemory = 4 * ValuesPerChange
	// baseMemory is what the streamer takes with small values alone.
	baseMemory = 24 << 20
	// highestDefault is what the functions can take with the module's default memory.
	highestDefault = 32 << 20
	lowestDefault  = 1 << 20
)

// DefaultMaxValueSize returns the limit for a streamer that may use so many bytes of memory.
// It is a power of two, so that it stays the same on machines that differ a little.
func DefaultMaxValueSize(memory int64) int64 {
	size := (memory - baseMemory) / valuesInMemory
	size = min(max(size, lowestDefault), highestDefault)
	return 1 << (bits.Len64(uint64(size)) - 1)
}
