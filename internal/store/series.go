package store

import (
	"context"
	"fmt"
	"path"
	"strconv"
	"strings"
)

// Series is a run of objects numbered from 1, whose keys sort by number.
type Series struct {
	Folder    string
	Extension string
}

// The commits of the streamer, the compactor and the auditor.
var (
	Batches   = Series{Folder: "batches/", Extension: ".parquet"}
	Manifests = Series{Folder: "manifests/", Extension: ".json"}
	Seals     = Series{Folder: "seals/", Extension: ".seal"}
)

const (
	// PerFolder is how many numbers share a folder.
	PerFolder = 10000
	maxNumber = 999_999_999_999
)

// Key returns the key of a number.
func (s Series) Key(number int64) string {
	return fmt.Sprintf("%s%08d/%012d%s", s.Folder, number/PerFolder, number, s.Extension)
}

// Number reverses Key. It reports false for any other key.
func (s Series) Number(key string) (int64, bool) {
	number, err := strconv.ParseInt(strings.TrimSuffix(path.Base(key), s.Extension), 10, 64)
	return number, err == nil && number > 0 && number <= maxNumber && s.Key(number) == key
}

// Newest returns the highest number in the store, or known if there is none above it.
// Stores list forwards only, so it gallops and then bisects: the cost grows with the logarithm of the count.
func (s Series) Newest(ctx context.Context, st Store, known int64) (int64, error) {
	low := known
	high := int64(maxNumber)
	probe := known
	for step := int64(PageSize); ; step *= 2 {
		top, more, err := s.pageAfter(ctx, st, probe)
		if err != nil {
			return 0, err
		}
		if top == 0 {
			high = probe
		} else {
			low = top
		}
		if top != 0 && !more || low >= high {
			return low, nil
		}
		probe = min(low+step, low+(high-low)/2)
		if high-low <= PageSize {
			probe = low
		}
	}
}

// pageAfter returns the highest number on the first page behind after that has any, and whether pages follow.
func (s Series) pageAfter(ctx context.Context, st Store, after int64) (top int64, more bool, err error) {
	for from := s.Key(after); ; {
		page, err := st.List(ctx, s.Folder, from)
		if err != nil {
			return 0, false, err
		}
		for _, object := range page {
			if number, ok := s.Number(object.Key); ok {
				top = number
			}
			from = object.Key
		}
		if more = len(page) == PageSize; top != 0 || !more {
			return top, more, nil
		}
	}
}
