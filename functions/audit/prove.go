package audit

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/waltrail/waltrail/functions/removal"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

const readers = 6

// untrue reports that a manifest and its files are whole, but not what the compactor should have made.
func untrue(cause error) error {
	return problem.New(
		"stop the compactor and keep the batches, which do not expire meanwhile; docs/audit.md says how to compact them again",
		cause,
	)
}

// prove applies a manifest to the catalog before it, and fails unless everything that it says is true.
func prove(ctx context.Context, archive store.Store, catalog *manifests.Catalog, m *manifests.Manifest) error {
	head := catalog.Head
	if err := catalog.CheckCheckpoint(m); err != nil {
		return untrue(err)
	}
	rule, err := removal.Read(ctx, archive, catalog)
	if err != nil {
		return err
	}
	if err := checkLosses(ctx, archive, catalog, rule, m); err != nil {
		return err
	}
	if err := catalog.Apply(m); err != nil {
		return untrue(err)
	}
	p := &proof{
		rule:     rule,
		archive:  archive,
		catalog:  catalog,
		manifest: m,
		salt:     rand.Text(),
		balance:  map[int64]sum{},
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readers)
	group.Go(func() error { return p.countBatches(ctx, head) })
	for _, file := range m.Removed {
		group.Go(func() error { return p.countFile(ctx, file, false) })
	}
	for _, file := range m.Added {
		group.Go(func() error { return p.countFile(ctx, file, true) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if !manifests.SameJSON(p.leftOut, m.LeftOut) {
		return untrue(errors.New("it does not leave out exactly the changes that were erased or have expired"))
	}
	for _, id := range slices.Sorted(maps.Keys(p.balance)) {
		if p.balance[id] == (sum{}) {
			continue
		}
		name := "messages and markers"
		if table := catalog.Tables[id]; table != nil {
			name = table.Source.String()
		}
		return untrue(fmt.Errorf("the history of %s does not hold exactly the changes that went into it", name))
	}
	return nil
}

// sum adds up changes' hashes, so that two sets are compared in no order and no memory.
// The hashes are salted afresh for each proof, so a compactor cannot pick wrong rows with the right sum.
type sum [4]uint64

type proof struct {
	archive  store.Store
	catalog  *manifests.Catalog
	manifest *manifests.Manifest
	rule     removal.Rule
	salt     string

	lock sync.Mutex
	// balance is what went into each table's history, less what came out.
	balance map[int64]sum
	leftOut manifests.LeftOut
}

// counter returns a function that sums changes, and one that books those sums with a sign.
func (p *proof) counter() (count func(*change.Change), book func(sign int64)) {
	sums := map[int64]sum{}
	encoded := []byte(p.salt)
	count = func(c *change.Change) {
		encoded = change.AppendChange(encoded[:len(p.salt)], c)
		table := manifests.TableOf(c)
		hash := sha256.Sum256(encoded)
		s := sums[table]
		for i := range s {
			s[i] += binary.LittleEndian.Uint64(hash[8*i:])
		}
		sums[table] = s
	}
	return count, func(sign int64) {
		p.lock.Lock()
		defer p.lock.Unlock()
		for table, s := range sums {
			balance := p.balance[table]
			for i := range s {
				balance[i] += uint64(sign) * s[i]
			}
			p.balance[table] = balance
		}
	}
}

func (p *proof) countFile(ctx context.Context, file manifests.File, added bool) error {
	count, book := p.counter()
	var leftOut manifests.LeftOut
	footer, err := file.Scan(ctx, p.archive, p.catalog.Descriptions, func(c *change.Change) error {
		if !added && p.rule.Gone(c) {
			leftOut.Count(c)
		} else {
			count(c)
		}
		return nil
	})
	p.lock.Lock()
	p.leftOut.Add(leftOut)
	p.lock.Unlock()
	switch {
	case err != nil:
		return err
	case !added:
		book(1)
	case !manifests.SameJSON(footer, p.manifest.Footer(p.catalog.Tables[file.Table])):
		return untrue(fmt.Errorf("%s does not have its table's fields", file.Key))
	default:
		book(-1)
	}
	return nil
}

func (p *proof) countBatches(ctx context.Context, head manifests.Batch) error {
	count, book := p.counter()
	records := p.manifest.Batches
	events := []manifests.Event(nil)
	undescribed := map[int64]bool{}
	for _, description := range p.manifest.Descriptions {
		undescribed[description.SchemaID] = true
	}
	for batch, err := range parquet.ReadBatches(ctx, p.archive, head.Number+1, head.Number+int64(len(records))) {
		if err == nil {
			err = manifests.CheckLink(batch, p.manifest.Archive, head)
		}
		if err != nil {
			return err
		}
		head = records[0]
		records = records[1:]
		if !manifests.SameJSON(head, manifests.RecordOf(batch)) || !batch.Source.Same(p.manifest.Source) {
			return untrue(fmt.Errorf("%s is not the batch on record", store.Batches.Key(batch.Number)))
		}
		descriptions, err := batch.Tables()
		if err != nil {
			return err
		}
		for _, description := range descriptions {
			delete(undescribed, description.SchemaID)
			if !manifests.SameJSON(description, p.catalog.Descriptions.Describe(description.SchemaID)) {
				return untrue(fmt.Errorf("table %s is described differently from its batch", description.Name))
			}
		}
		err = batch.Scan(func(c *change.Change) error {
			count(c)
			if !c.Op.IsMarker() {
				return nil
			}
			event, err := manifests.EventOf(c)
			events = append(events, event)
			return err
		})
		if err != nil {
			return err
		}
	}
	if len(undescribed) > 0 || !slices.EqualFunc(events, p.manifest.Events, manifests.SameJSON) {
		return untrue(errors.New("its events and descriptions are not those of its batches"))
	}
	book(1)
	return nil
}
