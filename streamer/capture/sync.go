package capture

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pace"
)

// The catalog shows the tables as they are now, while the stream may be far behind. So a catalog is applied only once
// the stream has passed the moment at which it was read, and only to tables that no later statement has touched.

// syncInterval is how often the catalog is read when no statement asks for that.
const syncInterval = 5 * time.Minute

func namesOf(catalog TableList) map[change.Name]bool {
	names := map[change.Name]bool{}
	for _, layout := range catalog.Tables {
		names[layout.Name] = true
	}
	return names
}

// presentNames returns the names in the catalog. It reads that at most once between two statements.
func (s *Session) presentNames(ctx context.Context) (map[change.Name]bool, error) {
	if s.present == nil {
		catalog, err := s.Database.ListTables(ctx)
		if err != nil {
			return nil, err
		}
		s.present = namesOf(catalog)
	}
	return s.present, nil
}

// keepSyncing applies the catalog after statements, at most ten times a second, until ctx ends or that fails.
func (s *Session) keepSyncing(ctx context.Context) error {
	for {
		select {
		case <-s.wantSync:
		case <-time.After(syncInterval):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if err := s.sync(ctx); err != nil {
			return err
		}
		if err := pace.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

// sync reads the catalog, and applies it once the stream has caught up with it.
func (s *Session) sync(ctx context.Context) error {
	s.syncing.Lock()
	defer s.syncing.Unlock()

	window, err := s.Database.Visibility(ctx)
	if err != nil {
		return err
	}
	catalog, err := s.Database.ListTables(ctx)
	if err != nil {
		return err
	}
	if err := s.catchUp(ctx); err != nil {
		return err
	}

	s.Vitals.CannotCapture(change.ListUncaptured(catalog.Uncaptured))
	return s.loop.Call(ctx, func() error { return s.applyCatalog(ctx, catalog, window.Visible) })
}

// blockedCopy says why a table that needs a copy cannot have one until the catalog is applied to it, or returns nil.
func (s *Session) blockedCopy() error {
	_, allTouched := s.touched[anyTable]
	if allTouched && s.sizes == nil {
		return errors.New("no table was copied, because statements that may concern any of them keep coming")
	}
	// The sizes have the catalog's tables, of which some may not be captured yet.
	for name := range s.sizes {
		_, touched := s.touched[name]
		needsCopy := !s.Exists(name) || s.tables[name].NeedsCopy
		if needsCopy && (touched || allTouched) {
			return fmt.Errorf("table %s was not copied, because statements about it keep coming", name)
		}
	}
	return nil
}

// applyCatalog applies a catalog that shows the effect of every transaction before the LSN visible.
func (s *Session) applyCatalog(ctx context.Context, catalog TableList, visible int64) error {
	s.recordUncaptured(catalog.Uncaptured)
	maps.DeleteFunc(s.touched, func(_ change.Name, lsn int64) bool {
		seenByCatalog := lsn < visible
		// A touch outside a transaction has the stream's LSN, which on an idle source never falls below visible.
		nothingSince := lsn >= s.lsn && lsn <= visible
		return seenByCatalog || nothingSince
	})
	if len(s.touched) > 0 {
		s.wantSync.Raise()
	}
	if _, allTouched := s.touched[anyTable]; allTouched {
		return nil
	}
	if slices.ContainsFunc(s.Captured(), func(t *Table) bool { return t.NeedsCopy }) {
		s.wantCopy.Raise()
	}

	s.notePresent(catalog.AllNames)
	s.numberParents(catalog)
	s.sizes = map[change.Name]int64{}
	for _, layout := range catalog.Tables {
		s.sizes[layout.Name] = layout.Bytes
		// Since the catalog was read, the stream may have shown that this is an excluded table's new name.
		if s.touched[layout.Name] != 0 || !s.Filter.Takes(layout.Name) {
			continue
		}
		if err := s.applyLayout(ctx, layout); err != nil {
			return err
		}
	}

	present := namesOf(catalog)
	for _, t := range s.Captured() {
		name := t.Layout.Name
		switch {
		case !s.Filter.Takes(name):
			s.remove(t, change.Left, "")
		case !present[name] && s.touched[name] == 0:
			s.remove(t, change.Dropped, "")
		}
	}
	return nil
}

// applyLayout describes one of a catalog's tables, unless it is a work table.
func (s *Session) applyLayout(ctx context.Context, layout Layout) error {
	if skips, err := s.SkipsWorkTable(ctx, layout.Name); skips || err != nil {
		return err
	}
	s.entry(layout.Name).Computed = nil
	_, err := s.Describe(ctx, layout)
	return err
}
