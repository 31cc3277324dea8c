package history

import (
	"context"
	"errors"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
)

// View is an archive's history for reading. It writes nothing to the archive.
type View struct {
	*manifests.Catalog
	// Newest is the newest batch when the view was opened.
	Newest int64

	archive, scratch store.Store
	// committed is the archive's newest manifest. The files of later ones are in scratch.
	committed int64
}

// OpenView reads the catalog. The view needs Complete to hold what is not compacted yet.
func OpenView(ctx context.Context, archive store.Store) (*View, error) {
	catalog, err := manifests.Open(ctx, archive)
	if err != nil {
		return nil, err
	}
	newest, err := store.Batches.Newest(ctx, archive, catalog.Head.Number)
	return &View{Catalog: catalog, Newest: newest, archive: archive, committed: catalog.Number}, err
}

// OpenComplete is OpenView and Complete, into a temporary folder that remove deletes.
func OpenComplete(ctx context.Context, archive store.Store) (view *View, remove func(), err error) {
	if view, err = OpenView(ctx, archive); err != nil {
		return nil, nil, err
	}
	folder, remove, err := store.NewScratchFolder()
	if err != nil {
		return nil, nil, err
	}
	scratch, err := store.Open(ctx, folder)
	if err == nil {
		err = view.Complete(ctx, scratch)
	}
	if err != nil {
		remove()
	}
	return view, remove, err
}

// Complete compacts the remaining batches into scratch, so that readers need only one way of reading.
func (v *View) Complete(ctx context.Context, scratch store.Store) error {
	v.scratch = scratch
	for v.Head.Number < v.Newest {
		builder, err := NewBuilder(v.Catalog, v.archive, v.scratch)
		if err == nil {
			err = builder.Consume(ctx, v.Newest, func() bool { return true })
		}
		if err == nil {
			err = v.Apply(builder.Manifest)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Advance adds the batches that have been written since Complete. It reports false once the view should be opened afresh, since compaction has moved on.
func (v *View) Advance(ctx context.Context) (current bool, err error) {
	if newest, err := store.Manifests.Newest(ctx, v.archive, v.committed); err != nil || newest > v.committed {
		return false, err
	}
	if v.Newest, err = store.Batches.Newest(ctx, v.archive, v.Newest); err != nil {
		return false, err
	}
	return true, v.Complete(ctx, v.scratch)
}

// StoreOf returns the store that has a file.
func (v *View) StoreOf(file manifests.File) store.Store {
	if number, _ := manifests.WrittenFor(file.Key); number > v.committed {
		return v.scratch
	}
	return v.archive
}

// ErrStop ends a Scan early, with no error.
var ErrStop = errors.New("stop scanning")

// Scan visits a table's changes with a seq from first to last, in order.
func (v *View) Scan(ctx context.Context, table, first, last int64, visit func(*change.Change) error) error {
	for _, file := range v.Files[table] {
		if file.LastSeq < first || file.FirstSeq > last {
			continue
		}
		_, err := file.Scan(ctx, v.StoreOf(file), v.Descriptions, func(c *change.Change) error {
			switch {
			case c.Seq < first:
				return nil
			case c.Seq > last:
				return ErrStop
			}
			return visit(c)
		})
		if errors.Is(err, ErrStop) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}
