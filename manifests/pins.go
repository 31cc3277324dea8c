package manifests

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/waltrail/waltrail/internal/store"
)

// These folders hold what is derived from history, and the sinks' places in it. Nothing in them is sealed.
const (
	WarehouseFolder   = "warehouse/"
	SinksFolder       = "sinks/"
	DeadLettersFolder = "dead-letters/"
)

const (
	holdsFolder = WarehouseFolder + ".holds/"
	holdName    = "%d-%012d"
)

// Holds has, by table id, the manifests as of which the warehouse may still name that table's history files.
type Holds map[int64][]int64

// ReadHolds lists the holds.
func ReadHolds(ctx context.Context, s store.Store) (Holds, error) {
	holds := Holds{}
	for object, err := range store.Walk(ctx, s, holdsFolder, "") {
		if err != nil {
			return nil, err
		}
		var table, manifest int64
		if _, err := fmt.Sscanf(object.Key, holdsFolder+holdName, &table, &manifest); err == nil {
			holds[table] = append(holds[table], manifest)
		}
	}
	return holds, nil
}

// Keep reports whether a removed file must stay.
func (h Holds) Keep(removal Removal) bool {
	return slices.ContainsFunc(h[removal.Table], func(manifest int64) bool { return manifest < removal.Manifest })
}

// MoveHold holds a table's files as of a manifest, and then lets go of the holds in old.
func MoveHold(ctx context.Context, s store.Store, table, manifest int64, old []int64) error {
	key := func(manifest int64) string { return fmt.Sprintf(holdsFolder+holdName, table, manifest) }
	err := store.Commit(ctx, s, key(manifest), bytes.NewReader(store.Label()), nil)
	for i := 0; err == nil && i < len(old); i++ {
		if old[i] < manifest {
			err = s.Delete(ctx, key(old[i]))
		}
	}
	return err
}
