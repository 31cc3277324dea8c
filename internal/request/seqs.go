package request

import (
	"cmp"
	"slices"
)

// Seqs is a set of seqs, as ranges that are in order and do not overlap.
type Seqs []seqRange

// seqRange includes both of its ends. It is an array because it is stored as a JSON pair.
type seqRange [2]int64

func (r seqRange) first() int64 { return r[0] }
func (r seqRange) last() int64  { return r[1] }

// NewSeqs returns the set of the given seqs, which it sorts in place.
func NewSeqs(seqs []int64) Seqs {
	slices.Sort(seqs)
	var ranges Seqs
	for _, seq := range seqs {
		ranges.Add(seq, seq)
	}
	return ranges
}

// Add adds the seqs from first to last. They must not lie before the last range.
func (s *Seqs) Add(first, last int64) {
	ranges := *s
	newest := len(ranges) - 1
	if newest >= 0 && first <= ranges[newest].last()+1 {
		ranges[newest] = seqRange{ranges[newest].first(), last}
	} else {
		*s = append(ranges, seqRange{first, last})
	}
}

// Has reports whether a seq is in the set.
func (s Seqs) Has(seq int64) bool { return s.Overlaps(seq, seq) }

// Overlaps reports whether the set has any seq from first to last, inclusive.
func (s Seqs) Overlaps(first, last int64) bool {
	// Find the earliest range that does not end before first.
	i, _ := slices.BinarySearchFunc(s, first, func(r seqRange, seq int64) int { return cmp.Compare(r.last(), seq) })
	return i < len(s) && s[i].first() <= last
}

// Count returns the number of seqs in the set.
func (s Seqs) Count() int64 {
	var count int64
	for _, r := range s {
		count += r.last() - r.first() + 1
	}
	return count
}

// ascendUpTo reports whether the ranges are in order, do not overlap, and lie from 1 to limit.
func (s Seqs) ascendUpTo(limit int64) bool {
	var previous int64
	for _, r := range s {
		if r.first() <= previous || r.last() < r.first() || r.last() > limit {
			return false
		}
		previous = r.last()
	}
	return true
}
