package events

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/tables/state"
)

// StepsPerItem leaves room for a delete, its tombstone and a create.
const StepsPerItem = 3

// Shaper is all of a changefeed.Consumer but Reach. Its events go to Emit, which may keep them.
type Shaper struct {
	Settings
	Emit func(changefeed.Item, *sink.Event)

	database string
	feed     *changefeed.Feed
	logger   *slog.Logger
	encoder  *debezium.Encoder
	// These are by schema id.
	wanted, isOutbox        map[int64]bool
	routes                  map[int64]*route
	messages, schemaChanges *debezium.Notices
	// slab is the memory that the events' keys and values are cut from.
	slab       []byte
	old, after change.Row
}

// New returns the shaper of a database's feed.
func New(settings Settings, database string, source *changefeed.Feed, logger *slog.Logger) *Shaper {
	return &Shaper{
		Settings: settings,
		database: database,
		feed:     source,
		logger:   logger,
		encoder:  debezium.New(settings.Encoding, database),
		wanted:   map[int64]bool{},
		isOutbox: map[int64]bool{},
		routes:   map[int64]*route{},
	}
}

func (s *Shaper) sends(op change.Op) bool { return slices.Contains(s.Ops, op) }

// Wants implements changefeed.Consumer. With an outbox, other tables are sent only if they are named.
func (s *Shaper) Wants(table *change.Table) bool {
	if table == nil {
		return s.sends(change.Message) || s.OutboxPrefix != ""
	}
	wanted, known := s.wanted[table.SchemaID]
	if !known {
		name := table.Shown().Name
		onlyOutbox := len(s.Outbox)+len(s.OutboxPrefix) > 0 && len(s.Tables.Include) == 0
		cached := func(key CacheKey) bool { return len(key.tables) == 0 || key.tables.Match(name) }
		s.isOutbox[table.SchemaID] = s.Outbox.Match(name)
		wanted = s.isOutbox[table.SchemaID] ||
			!onlyOutbox && s.Tables.Takes(name) &&
				(s.Traits.Form != sink.Keys || slices.ContainsFunc(s.Invalidate, cached))
		s.wanted[table.SchemaID] = wanted
	}
	return wanted
}

// Waits implements changefeed.Consumer. An outbox's rows are often deleted at once, so its copy does not stand for its changes.
func (s *Shaper) Waits(table *change.Table) bool {
	return !s.Wants(table) || !s.isOutbox[table.SchemaID]
}

// Reshapes implements changefeed.Consumer. Messages leave that to the schema change, but documents and caches have to follow it.
func (s *Shaper) Reshapes(ctx context.Context, old, next *change.Table) (bool, error) {
	if s.Traits.Form == sink.Messages && len(s.Where) == 0 || !s.Waits(next) {
		return false, nil
	}
	was, wasErr := s.routeOf(ctx, old, 0)
	is, err := s.routeOf(ctx, next, 0)
	if err = cmp.Or(wasErr, err); err != nil || was.none != is.none || s.Traits.Form == sink.Messages {
		return err == nil && was.none && !is.none, err
	}
	if s.Traits.Form == sink.Documents && len(is.rowKey) == 0 {
		return false, nil
	}
	// A column that is added with no value for the old rows changes none of them.
	showing := func(table *change.Table, r *route) (columns []string) {
		for _, position := range r.shown {
			if column := table.Columns[position]; column.Fill != nil || old.Position(column.ID) >= 0 {
				columns = append(columns, column.Name)
			}
		}
		return columns
	}
	return !slices.Equal(showing(old, was), showing(next, is)), nil
}

// Routes implements changefeed.Consumer.
func (s *Shaper) Routes(ctx context.Context, table *change.Table) ([]int, error) {
	r, err := s.routeOf(ctx, table, 0)
	if err != nil || r.outbox != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(r.decisive), func(i int) bool { return slices.Contains(r.rowKey, i) }), nil
}

// images returns an update's or a delete's rows, each with what the other can tell of it.
func (s *Shaper) images(c *change.Change) (old, after change.Row) {
	s.old = s.old.Blank(len(c.Table.Columns))
	s.after = append(s.after[:0], c.After...)
	copy(s.old, c.Before)
	if len(c.Before) == 0 {
		// With no old image, the key has not changed.
		for _, id := range c.Table.Key {
			s.old[c.Table.Position(id)] = c.After[c.Table.Position(id)]
		}
	}
	state.Inherit(c.Table, s.after, s.old)
	return s.old, s.after
}

func lacks(row change.Row, positions []int) bool {
	return len(row) > 0 && slices.ContainsFunc(positions, func(i int) bool { return row[i].Presence == change.Absent })
}

func differ(old, after change.Row, positions []int) bool {
	return slices.ContainsFunc(
		positions,
		func(i int) bool { return old[i].Presence != change.Absent && !old[i].Equal(after[i]) },
	)
}

// NeedsOld implements changefeed.Consumer.
func (s *Shaper) NeedsOld(ctx context.Context, c *change.Change) (bool, error) {
	r, err := s.routeOf(ctx, c.Table, c.Seq)
	if err != nil || r.outbox != nil || r.none {
		return false, err
	}
	old, after := s.images(c)
	if lacks(old, r.decisive) || s.CompleteRows && lacks(old, r.shown) {
		if !r.warned {
			s.logger.Warn(
				"old rows are looked up in history, which is slow; REPLICA IDENTITY FULL spares that",
				"table",
				c.Table.Shown().Name.String(),
			)
		}
		r.warned = true
		return true, nil
	}
	// A row that goes somewhere new has no earlier version there to inherit from.
	return s.Traits.Form != sink.Keys && lacks(after, r.shown) && differ(old, after, r.decisive), nil
}

// Take implements changefeed.Consumer.
func (s *Shaper) Take(ctx context.Context, item changefeed.Item) error {
	item.Step *= StepsPerItem
	switch item.Op {
	case change.Message:
		return s.message(ctx, item)
	case change.Schema:
		return s.schemaChange(ctx, item)
	}
	r, err := s.routeOf(ctx, item.Table, item.Seq)
	if err != nil || r.none {
		return err
	}
	if item.Table.Apply == change.Cells && item.Op != change.Copied && s.Traits.Form == sink.Documents {
		return problem.Newf(
			"leave it out with `table`, and send its resolved rows with `waltrail replay --snapshot`",
			"the changes of %s come in no order, so an index cannot follow them",
			item.Table.Name,
		)
	}
	old := item.Before
	after := item.After
	if item.Op == change.Update {
		old, after = s.images(item.Change)
	}
	// A row that cannot be told may be another tenant's. If it was sent, the copy that is on its way removes it.
	wasSent := len(old) > 0 && r.where.Takes(old)
	switch isSent := len(after) > 0 && r.where.Takes(after); {
	case r.outbox != nil:
		if isSent && len(old) == 0 {
			s.outboxEvent(item, r.outbox.read(after))
		}
	case item.Op == change.Truncate:
		s.row(item, r, nil, nil)
	case s.Traits.Form == sink.Keys:
		s.invalidate(item, r, map[bool]change.Row{true: old}[wasSent], map[bool]change.Row{true: after}[isSent])
	case wasSent && isSent && !differ(old, after, r.key) && !differ(old, after, r.rowKey):
		s.row(item, r, item.Before, after)
	default:
		s.move(item, r, wasSent, isSent, old, after)
	}
	return nil
}

// move sends a row that comes or goes, or that goes from under one key and comes under another.
func (s *Shaper) move(item changefeed.Item, r *route, goes, comes bool, old, after change.Row) {
	if item.Op != change.Update {
		if goes || comes {
			s.row(item, r, old, after)
		}
		return
	}
	var oldKey, newKey []change.Pair
	if goes && comes && s.Traits.Form == sink.Messages {
		key, _ := r.encoder.Key(old)
		oldKey = []change.Pair{{Key: "__debezium.oldkey", Value: string(key)}}
		key, _ = r.encoder.Key(after)
		newKey = []change.Pair{{Key: "__debezium.newkey", Value: string(key)}}
	}
	half := *item.Change
	item.Change = &half
	half.Op = change.Delete
	if goes {
		s.row(item, r, old, nil, newKey...)
	}
	item.Step += 2
	half.Op = change.Insert
	if comes {
		s.row(item, r, nil, after, oldKey...)
	}
}
