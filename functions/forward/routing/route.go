package routing

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/problem"
)

// Route is the settings, bound to one table schema. It gives columns by their positions.
type Route struct {
	Topic string
	// Encoder is nil for an outbox, and Outbox is nil for any other table.
	Encoder *debezium.Table
	Outbox  *OutboxColumns

	// RowKey has the columns that tell the table's rows apart, and MessageKey those that key its messages.
	RowKey     []int
	MessageKey []int
	// Where is nil if every row is sent.
	Where rowfilter.Matcher
	// TakesNoRows means that the table gets a column that Where tests only in a later schema.
	TakesNoRows bool
	CacheKeys   []BoundCacheKey

	// shown has the columns that events show, and routedBy all those whose values say where a change goes.
	shown    []int
	routedBy []int
	// warnedOfLookups means that the log has said that old rows are looked up in history.
	warnedOfLookups bool
}

// ChangesKey reports whether an update changes the row's own key, or that of its messages.
func (r *Route) ChangesKey(old, next change.Row) bool {
	return differIn(old, next, r.MessageKey) || differIn(old, next, r.RowKey)
}

// RowKey returns the positions of the columns by which a sink tells a table's rows apart: those of its replica
// identity, or else of its primary key. It returns nil if there are none, or if the source does not send one of them.
func RowKey(table *change.Table) []int {
	ids := table.Key
	if table.Apply != change.Keyed && !table.Deferrable {
		ids = table.PrimaryKey
	}

	var positions []int
	for _, id := range ids {
		position := table.ColumnIndex(id)
		if table.Columns[position].Unsent {
			return nil
		}
		positions = append(positions, position)
	}
	return positions
}

// Route returns the route of a table schema. seq is that of a change which has this schema, so that history is opened
// far enough, or 0 if it is already.
func (r *Router) Route(ctx context.Context, table *change.Table, seq int64) (*Route, error) {
	if route := r.routes[table.SchemaID]; route != nil {
		return route, nil
	}
	names, err := r.namesOf(ctx, table, seq)
	if err != nil {
		return nil, err
	}

	rowKey := RowKey(table)
	route := &Route{
		Topic:      r.Topic.topic(r.database, table),
		RowKey:     rowKey,
		MessageKey: rowKey,
		shown:      names.shownColumns(&r.Settings),
		routedBy:   slices.Clone(rowKey),
	}
	// The user is told of all three settings' faults at once.
	keyErr := r.bindMessageKey(route, names)
	whereErr := r.bindWhere(route, names)
	cacheErr := r.bindCacheKeys(route, names)
	if err := errors.Join(keyErr, whereErr, cacheErr); err != nil {
		return nil, err
	}

	switch {
	case r.IsOutbox(table):
		route.Outbox, err = bindOutbox(table)
	case r.Traits.Form == sink.Messages:
		route.Encoder, err = r.Encoder.Table(ctx, table, route.Topic, route.shown, route.MessageKey)
	default:
		route.Encoder, err = r.Encoder.Table(ctx, table, route.Topic, route.shown, nil)
	}
	if err != nil {
		return nil, err
	}
	r.routes[table.SchemaID] = route
	return route, nil
}

// bindMessageKey applies the setting Key, if the table has all of its columns.
func (r *Router) bindMessageKey(route *Route, names tableNames) error {
	var key []int
	for _, name := range r.Key {
		if len(names.find(name)) == 0 {
			r.logger.Info("a table lacks a column of the sink's key, and is keyed by its own",
				"table", names.table.RootTable().Name.String(),
				"column", name)
			return nil
		}
		position, err := names.locate(name)
		if err != nil {
			return err
		}
		key = append(key, position)
	}

	if len(key) > 0 {
		route.MessageKey = key
		route.routedBy = append(route.routedBy, key...)
	}
	return nil
}

// bindWhere applies the setting Where, unless Whole exempts the table.
func (r *Router) bindWhere(route *Route, names tableNames) error {
	table := names.table
	if r.Whole.Match(table.RootTable().Name) {
		return nil
	}

	// filter is Where under the names that the columns have in this schema.
	filter := rowfilter.Filter{}
	for _, name := range r.Where.Columns() {
		position, err := names.locate(name)
		switch {
		case err != nil:
			return fmt.Errorf("%w; or spare the table with `whole`, or leave it out with `exclude_table`", err)
		case position == addedLater:
			route.TakesNoRows = true
		case table.Columns[position].Mask != "":
			return problem.Newf("use another column",
				"`where` cannot test column %q of %s, which is masked", name, table.RootTable().Name)
		default:
			filter[table.Columns[position].Name] = r.Where[name]
			route.routedBy = append(route.routedBy, position)
		}
	}

	var err error
	route.Where, err = filter.Bind(table)
	return err
}
