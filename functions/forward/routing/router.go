// Package routing applies a sink's Settings to tables: whether a table is sent, to which topic, under which key, and
// with which rows and columns. Its Router binds the settings to each table schema once, as a Route.
//
// Package changefeed asks the Router what to read, and package events asks it how to send that. It calls neither.
package routing

import (
	"context"
	"log/slog"
	"slices"

	"github.com/waltrail/waltrail/functions/forward/historycache"
	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/tables/state"
)

// Router answers for one sink and one database. It is not safe for concurrent use.
type Router struct {
	Settings
	// Encoder encodes the events that belong to no table. Each Route's encoder shares its buffers.
	Encoder *debezium.Encoder

	database string
	history  *historycache.Cache
	logger   *slog.Logger

	// selections and routes are caches, by schema id.
	selections map[int64]selection
	routes     map[int64]*Route
	// oldRow and newRow are the buffers of Images.
	oldRow, newRow change.Row
}

// selection is what the settings make of a table's name.
type selection struct {
	wanted   bool
	isOutbox bool
}

// New returns a router. It opens history only for settings that name tables or columns.
func New(settings Settings, database string, history *historycache.Cache, logger *slog.Logger) *Router {
	return &Router{
		Settings:   settings,
		Encoder:    debezium.New(settings.Encoding, database),
		database:   database,
		history:    history,
		logger:     logger,
		selections: map[int64]selection{},
		routes:     map[int64]*Route{},
	}
}

// Wants reports whether the sink gets a table's changes, or for nil whether it gets any logical messages.
func (r *Router) Wants(table *change.Table) bool {
	if table == nil {
		return r.Sends(change.Message) || r.OutboxPrefix != ""
	}
	return r.selectionOf(table).wanted
}

// IsOutbox reports whether a table's inserts are an application's own events.
// Such rows are often deleted at once, so a copy of the table does not stand for its changes.
func (r *Router) IsOutbox(table *change.Table) bool {
	return r.selectionOf(table).isOutbox
}

func (r *Router) selectionOf(table *change.Table) selection {
	selected, known := r.selections[table.SchemaID]
	if !known {
		name := table.RootTable().Name
		selected.isOutbox = r.Outbox.Match(name)
		selected.wanted = selected.isOutbox || r.wantsRowsOf(name)
		r.selections[table.SchemaID] = selected
	}
	return selected
}

// wantsRowsOf reports whether the sink gets a table that is no outbox.
func (r *Router) wantsRowsOf(name change.Name) bool {
	// Beside an outbox, other tables are sent only if they are named.
	hasOutbox := len(r.Outbox) > 0 || r.OutboxPrefix != ""
	if hasOutbox && len(r.Tables.Include) == 0 {
		return false
	}
	if !r.Tables.Takes(name) {
		return false
	}
	if r.Traits.Form != sink.Keys {
		return true
	}
	return slices.ContainsFunc(r.Invalidate, func(key CacheKey) bool {
		return len(key.tables) == 0 || key.tables.Match(name)
	})
}

// SchemaTopic returns the topic of schema changes.
func (r *Router) SchemaTopic() string {
	topic, _ := r.Topic.commonTopic(r.database)
	return topic
}

// MessageTopic returns the topic of logical messages.
func (r *Router) MessageTopic() string {
	topic, sharedByAllTables := r.Topic.commonTopic(r.database)
	if sharedByAllTables {
		return topic
	}
	return topic + ".message"
}

// NeedsRowsAgain reports whether the sink needs every row of a table again after a schema change. A consumer of
// messages learns of new columns from the schema change's event, but documents and cache entries must be rewritten.
func (r *Router) NeedsRowsAgain(ctx context.Context, old, next *change.Table) (bool, error) {
	takesMessages := r.Traits.Form == sink.Messages
	if takesMessages && len(r.Where) == 0 || r.IsOutbox(next) {
		return false, nil
	}

	// Both are bound even if one fails, since binding registers a table's Avro schemas.
	oldRoute, oldErr := r.Route(ctx, old, 0)
	nextRoute, nextErr := r.Route(ctx, next, 0)
	switch {
	case oldErr != nil:
		return false, oldErr
	case nextErr != nil:
		return false, nextErr
	case oldRoute.TakesNoRows != nextRoute.TakesNoRows:
		// The rows are due once the table has the columns that Where tests.
		return oldRoute.TakesNoRows, nil
	case takesMessages:
		return false, nil
	case r.Traits.Form == sink.Documents && len(nextRoute.RowKey) == 0:
		// With no key, new documents would not replace the old ones.
		return false, nil
	}

	// A column that is added with no value for the existing rows changes none of them.
	filledColumns := func(table *change.Table, route *Route) []string {
		var names []string
		for _, position := range route.shown {
			column := table.Columns[position]
			if column.Fill != nil || old.ColumnIndex(column.ID) >= 0 {
				names = append(names, column.Name)
			}
		}
		return names
	}
	return !slices.Equal(filledColumns(old, oldRoute), filledColumns(next, nextRoute)), nil
}

// RoutingColumns returns the positions of the columns outside a table's own key whose values say where a row goes.
func (r *Router) RoutingColumns(ctx context.Context, table *change.Table) ([]int, error) {
	route, err := r.Route(ctx, table, 0)
	if err != nil {
		return nil, err
	}
	if route.Outbox != nil {
		return nil, nil
	}
	inRowKey := func(position int) bool { return slices.Contains(route.RowKey, position) }
	return slices.DeleteFunc(slices.Clone(route.routedBy), inRowKey), nil
}

// NeedsOldRow reports whether a change is an update or a delete whose events need values that only history has.
func (r *Router) NeedsOldRow(ctx context.Context, c *change.Change) (bool, error) {
	if c.Op != change.Update && c.Op != change.Delete {
		return false, nil
	}
	route, err := r.Route(ctx, c.Table, c.Seq)
	if err != nil {
		return false, err
	}
	if route.Outbox != nil || route.TakesNoRows {
		return false, nil
	}

	old, next := r.Images(c)
	if lacksAny(old, route.routedBy) || r.CompleteRows && lacksAny(old, route.shown) {
		if !route.warnedOfLookups {
			r.logger.Warn("old rows are looked up in history, which is slow; REPLICA IDENTITY FULL spares that",
				"table", c.Table.RootTable().Name.String())
			route.warnedOfLookups = true
		}
		return true, nil
	}

	// A row that goes to a new destination has no earlier version there to take its TOAST values from.
	sendsValues := r.Traits.Form != sink.Keys
	return sendsValues && lacksAny(next, route.shown) && differIn(old, next, route.routedBy), nil
}

// Images returns the old and the new row of an update or a delete, each completed with what the other tells of it.
// They are valid until the next call.
func (r *Router) Images(c *change.Change) (old, next change.Row) {
	r.oldRow = r.oldRow.Blank(len(c.Table.Columns))
	copy(r.oldRow, c.Before)
	r.newRow = append(r.newRow[:0], c.After...)
	if len(c.Before) == 0 {
		// The source sends no old row if the key has not changed.
		for _, id := range c.Table.Key {
			position := c.Table.ColumnIndex(id)
			r.oldRow[position] = c.After[position]
		}
	}
	state.Inherit(c.Table, r.newRow, r.oldRow)
	return r.oldRow, r.newRow
}

// lacksAny reports whether there is a row, and the source has not sent one of the columns.
func lacksAny(row change.Row, positions []int) bool {
	if len(row) == 0 {
		return false
	}
	return slices.ContainsFunc(positions, func(i int) bool { return row[i].Presence == change.Absent })
}

// differIn reports whether one of the columns is known to have changed.
func differIn(old, next change.Row, positions []int) bool {
	return slices.ContainsFunc(positions, func(i int) bool {
		return old[i].Presence != change.Absent && !old[i].Equal(next[i])
	})
}
