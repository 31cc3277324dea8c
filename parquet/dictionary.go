package parquet

import "bytes"

// maxDictionary is the size in bytes at which a dictionary is closed. The rest of the row group's values are PLAIN.
const maxDictionary = 128 << 10

// valueDictionary numbers a column's distinct values, for Parquet's dictionary encoding.
//
// Before it hashes a value, it guesses that the value is the one that followed the previous value last time. The guess
// is right for a run of equal values, and for the column names that repeat in every row's map.
type valueDictionary struct {
	values
	indexes map[string]int32
	// followers has, for each index, the one that last came after it.
	followers []int32
	// last is the index of the previous value.
	last   int32
	closed bool
}

func (d *valueDictionary) tooLarge() bool { return len(d.data) > maxDictionary }

// indexOf returns a value's index, and first adds the value if it is new.
func (d *valueDictionary) indexOf(content []byte) int32 {
	if d.count > 0 {
		guess := d.followers[d.last]
		if bytes.Equal(content, d.bytesAt(guess)) {
			d.last = guess
			return guess
		}
	}

	index, found := d.indexes[string(content)]
	if !found {
		index = int32(d.count)
		d.followers = append(d.followers, index)
		// A larger value closes the dictionary anyway, so it is not worth a second copy.
		if len(content) <= maxDictionary {
			d.indexes[string(content)] = index
		}
		d.addBytes(content)
	}
	d.followers[d.last] = index
	d.last = index
	return index
}
