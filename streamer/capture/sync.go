package capture

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pace"
)

// syncInterval is how often the catalog is read when no statement asks for that.
const syncInterval = 5 * time.Minute

func namesOf(catalog Catalog) map[change.Name]bool {
	names := map[change.Name]bool{}
	for _, layout := range catalog.Tables {
		names[layout.Name] = true
	}
	return names
}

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

// sync applies the catalog once the stream has reached it, except to the tables that a statement has touched since.
func (s *Session) sync(ctx context.Context) error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	before, err := s.Database.Horizon(ctx)
	if err != nil {
		return err
	}
	catalog, err := s.Database.Catalog(ctx)
	if err == nil {
		err = s.catchUp(ctx)
	}
	if err != nil {
		return err
	}
	s.Vitals.CannotCapture(strings.Join(catalog.Uncaptured, "; "))
	return s.call(ctx, func() error {
		maps.DeleteFunc(s.touched, func(_ change.Name, lsn int64) bool {
			return lsn < before.Visible || lsn >= s.lsn && lsn <= before.Visible
		})
		if len(s.touched) > 0 {
			s.wantSync.Raise()
		}
		if _, anyTable := s.touched[change.Name{}]; anyTable {
			return nil
		}
		if slices.ContainsFunc(s.Captured(), func(t *Table) bool { return t.Owed }) {
			s.wantCopy.Raise()
		}
		s.sizes = map[change.Name]int64{}
		for _, layout := range catalog.Tables {
			s.sizes[layout.Name] = layout.Bytes
			if s.touched[layout.Name] != 0 {
				continue
			}
			s.entry(layout.Name).Computed = nil
			if _, err := s.Describe(ctx, layout); err != nil {
				return err
			}
		}
		present := namesOf(catalog)
		for _, t := range s.Captured() {
			if name := t.Layout.Name; !s.Filter.Takes(name) {
				s.remove(t, change.Left, "")
			} else if !present[name] && s.touched[name] == 0 {
				s.remove(t, change.Dropped, "")
			}
		}
		return nil
	})
}
