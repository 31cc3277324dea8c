// Package filename names the warehouse's files, so that a listing tells how old each is and what it was made from.
package filename

import (
	"crypto/rand"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/waltrail/waltrail/manifests"
)

// The time comes first, so that files sort by age.
const pattern = "waltrail-%016x-%d-%d-"

// Origin is what a name says.
type Origin struct {
	Written time.Time
	// The file has rows or bounds of Table, as of the archive's Manifest.
	Table, Manifest int64
}

// New returns a name that no other file has.
func New(table, manifest int64, extension string) string {
	return fmt.Sprintf(pattern, time.Now().UnixMicro(), table, manifest) + strings.ToLower(rand.Text()[:10]) + extension
}

// Parse reports false for a key that does not end in such a name.
func Parse(key string) (origin Origin, ours bool) {
	var micros int64
	_, err := fmt.Sscanf(path.Base(key), pattern, &micros, &origin.Table, &origin.Manifest)
	origin.Written = time.UnixMicro(micros)
	return origin, err == nil
}

// Tainted reports whether a file may hold values that have been erased since.
func Tainted(catalog *manifests.Catalog, key string) bool {
	origin, ours := Parse(key)
	return ours && origin.Manifest < catalog.ErasedAt(origin.Table)
}
