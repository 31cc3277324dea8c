package manifests

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/request/legalhold"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
)

// inventory is what the chain says the store holds.
type inventory struct {
	expected map[string]expectation
	// floor is the lowest batch that no sealed manifest has given up.
	floor int64
	found map[string]bool
}

type expectation struct {
	sha256 string
	// purged files may be gone, since a sealed manifest says so.
	purged bool
	// skipped objects are outside the period.
	skipped bool
}

func newInventory() inventory {
	return inventory{expected: map[string]expectation{}, floor: 1, found: map[string]bool{}}
}

func (v *verifier) expect(m *Manifest, sealed bool) {
	// The first word on an object stands.
	add := func(key, sha256 string, first, last time.Time) {
		if _, known := v.expected[key]; !known {
			v.expected[key] = expectation{sha256: sha256, skipped: !v.overlaps(first, last)}
		}
	}
	for _, batch := range m.Batches {
		add(store.Batches.Key(batch.Number), batch.SHA256, v.lastCommit, batch.CompleteTime)
		v.coverBatch(batch)
	}
	for _, file := range m.Added {
		add(file.Key, file.SHA256, time.UnixMicro(file.MinTime), time.UnixMicro(file.MaxTime))
	}
	if sealed {
		v.allowDeletions(m)
	}
}

func (v *verifier) allowDeletions(m *Manifest) {
	for _, key := range m.Purge {
		v.expected[key] = expectation{sha256: v.expected[key].sha256, purged: true}
	}
	for ; v.floor < min(m.Floor, v.head.Number+1); v.floor++ {
		delete(v.expected, store.Batches.Key(v.floor))
	}
}

// checkObjects compares a listing with the inventory, and hashes what is there.
func (v *verifier) checkObjects(ctx context.Context) error {
	folders := []string{""}
	if v.ManifestsOnly {
		folders = []string{store.Manifests.Folder, store.Seals.Folder}
	}
	var present []string
	var unconsumed []int64
	for _, folder := range folders {
		for object, err := range store.Walk(ctx, v.archive, folder, "") {
			if err != nil {
				return err
			}
			if _, known := v.expected[object.Key]; known {
				present = append(present, object.Key)
			} else if number, isBatch := store.Batches.Number(object.Key); isBatch {
				unconsumed = append(unconsumed, number)
			} else {
				v.checkUnlisted(object.Key)
			}
		}
	}
	if v.ManifestsOnly {
		return nil
	}
	if err := v.checkHashes(ctx, present); err != nil {
		return err
	}
	if err := v.checkUnconsumed(ctx, unconsumed); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(v.expected)) {
		if _, there := slices.BinarySearch(present, key); !there && !v.expected[key].purged {
			v.find(key, Missing, "a manifest lists it, and no sealed one has given it up")
		}
	}
	return v.excuseLaterWork(ctx)
}

func (v *verifier) checkUnlisted(key string) {
	_, isManifest := store.Manifests.Number(key)
	_, isSeal := store.Seals.Number(key)
	switch number, isHistory := WrittenFor(key); {
	case isManifest,
		isSeal,
		key == store.LabelKey,
		strings.HasPrefix(key, WarehouseFolder),
		strings.HasPrefix(key, request.Root),
		strings.HasPrefix(key, legalhold.Folder):
	case strings.HasPrefix(key, SinksFolder), strings.HasPrefix(key, DeadLettersFolder):
	case isHistory && (v.unreadable[number] || number == v.Manifests+1):
		v.Unlisted = append(v.Unlisted, key)
	case isHistory && number <= v.Manifests:
		v.find(
			key,
			Foreign,
			"no manifest lists it; if an interrupted compaction left it, `waltrail compact` deletes it",
		)
	default:
		v.find(key, Foreign, "no manifest lists it")
	}
}

func (v *verifier) checkHashes(ctx context.Context, keys []string) error {
	type hashed struct {
		key, sha256 string
		size        int64
	}
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return v.expected[key].skipped })
	owners := map[string]string{}
	for key, e := range v.expected {
		owners[e.sha256] = key
	}
	for h, err := range store.Ahead(ctx, 0, int64(len(keys)-1), readAhead, func(ctx context.Context, i int64) (h hashed, err error) {
		h.key = keys[i]
		h.sha256, h.size, err = store.HashObject(ctx, v.archive, h.key)
		return h, err
	}) {
		v.Objects++
		v.Bytes += h.size
		switch {
		case errors.Is(err, store.ErrNotFound) && v.expected[h.key].purged,
			err == nil && h.sha256 == v.expected[h.key].sha256:
		case err != nil:
			if err := v.classify(h.key, err); err != nil {
				return err
			}
		case owners[h.sha256] != "":
			v.find(h.key, Reordered, "it has the content of %s", owners[h.sha256])
		default:
			v.find(h.key, Altered, "%v", store.ErrAltered)
		}
	}
	return nil
}

// checkUnconsumed checks the batches that no readable manifest vouches for: each by itself, and those behind the head as a chain.
func (v *verifier) checkUnconsumed(ctx context.Context, numbers []int64) error {
	previous := v.head
	next := v.head.Number + 1
	for _, number := range numbers {
		key := store.Batches.Key(number)
		if v.head.Number >= 0 && number >= next {
			v.PendingBatches++
			if number > next {
				v.find(store.Batches.Key(next), Missing, "the batches go on at %d", number)
			}
			next = number + 1
		}
		batch, err := parquet.ReadBatch(ctx, v.archive, number)
		if errors.Is(err, store.ErrNotFound) && number < v.floor {
			continue
		}
		if err == nil && v.Archive == "" {
			v.Archive = batch.Archive
			v.Source = batch.Source
		}
		if err == nil && batch.Archive != v.Archive {
			v.find(key, Foreign, "it belongs to archive %q", batch.Archive)
			continue
		}
		if err == nil && number == previous.Number+1 {
			err = CheckLink(batch, v.Archive, previous)
		}
		if err == nil {
			v.Objects++
			v.Bytes += batch.Size
			if number > previous.Number {
				previous = RecordOf(batch)
			}
		} else if err := v.classify(key, err); err != nil {
			return err
		}
	}
	return nil
}

// excuseLaterWork withdraws the findings that a compactor explains, which went on while the archive was checked.
func (v *verifier) excuseLaterWork(ctx context.Context) error {
	if len(v.Findings) == 0 {
		return nil
	}
	sealed, err := store.Seals.Newest(ctx, v.archive, v.Sealed)
	if err != nil {
		return err
	}
	newest, err := store.Manifests.Newest(ctx, v.archive, v.Manifests)
	if err != nil {
		return err
	}
	excused := map[Finding]bool{}
	floor := v.floor
	for number := min(v.Sealed, v.Manifests) + 1; number <= newest; number++ {
		m, err := Read(ctx, v.archive, number)
		if err != nil {
			break
		}
		for _, file := range m.Added {
			excused[Finding{Object: file.Key, Problem: Foreign}] = number > v.Manifests
		}
		if number <= sealed {
			floor = max(floor, m.Floor)
			for _, key := range m.Purge {
				excused[Finding{Object: key, Problem: Missing}] = true
			}
		}
	}
	v.Findings = slices.DeleteFunc(v.Findings, func(f Finding) bool {
		batch, isBatch := store.Batches.Number(f.Object)
		writtenFor, _ := WrittenFor(f.Object)
		return excused[Finding{Object: f.Object, Problem: f.Problem}] ||
			f.Problem == Missing && isBatch && batch < floor ||
			f.Problem == Foreign && newest > v.Manifests && writtenFor == newest+1
	})
	return nil
}
