package events

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/problem"
)

// route is the settings bound to one description.
type route struct {
	topic   string
	encoder *debezium.Table
	// These are positions: of the columns that events show, of those that tell rows apart, and of those that key messages.
	shown, rowKey, key []int
	// where is nil for every row. With none, the description is older than a column that it tests.
	where rowfilter.Matcher
	none  bool
	// decisive has the columns whose old values say where a change goes.
	decisive  []int
	cacheKeys []boundKey
	outbox    *outboxColumns
	// warned means that the log has said that old rows are looked up.
	warned bool
}

// boundKey is a template whose names are positions: each follows the text at the same place.
type boundKey struct {
	texts     []string
	positions []int
}

// routeOf takes the seq of a change that has the description.
func (s *Shaper) routeOf(ctx context.Context, table *change.Table, seq int64) (*route, error) {
	if r := s.routes[table.SchemaID]; r != nil {
		return r, nil
	}
	n, err := s.namesOf(ctx, table, seq)
	if err != nil {
		return nil, err
	}
	r := &route{shown: n.shownBy(&s.Settings), rowKey: changefeed.RowKey(table)}
	r.topic, _ = s.Topic.topicOf(s.database, table)
	r.key = r.rowKey
	r.decisive = slices.Clone(r.rowKey)
	if err := errors.Join(s.bindKey(r, n), s.bindWhere(r, n), s.bindCacheKeys(r, n)); err != nil {
		return nil, err
	}
	if !s.Waits(table) {
		r.outbox, err = bindOutbox(table)
	} else if s.Traits.Form == sink.Messages {
		r.encoder, err = s.encoder.Table(ctx, table, r.topic, r.shown, r.key)
	} else {
		r.encoder, err = s.encoder.Table(ctx, table, r.topic, r.shown, nil)
	}
	if err == nil {
		s.routes[table.SchemaID] = r
	}
	return r, err
}

func (s *Shaper) bindKey(r *route, n names) error {
	var key []int
	for _, name := range s.Key {
		if len(n.find(name)) == 0 {
			s.logger.Info(
				"a table lacks a column of the sink's key, and is keyed by its own",
				"table",
				n.table.Shown().Name.String(),
				"column",
				name,
			)
			return nil
		}
		position, err := n.locate(name)
		if err != nil {
			return err
		}
		key = append(key, position)
	}
	if len(key) > 0 {
		r.key = key
		r.decisive = append(r.decisive, key...)
	}
	return nil
}

func (s *Shaper) bindWhere(r *route, n names) error {
	if s.Whole.Match(n.table.Shown().Name) {
		return nil
	}
	own := rowfilter.Filter{}
	for _, name := range s.Where.Columns() {
		switch position, err := n.locate(name); {
		case err != nil:
			return fmt.Errorf("%w; or spare the table with `whole`, or leave it out with `exclude_table`", err)
		case position < 0:
			r.none = true
		case n.table.Columns[position].Mask != "":
			return problem.Newf(
				"use another column",
				"`where` cannot test column %q of %s, which is masked",
				name,
				n.table.Shown().Name,
			)
		default:
			own[n.table.Columns[position].Name] = s.Where[name]
			r.decisive = append(r.decisive, position)
		}
	}
	var err error
	r.where, err = own.Bind(n.table)
	return err
}

func (s *Shaper) bindCacheKeys(r *route, n names) error {
	for _, key := range s.Invalidate {
		if !n.covers(key.tables) {
			continue
		}
		bound, err := s.bindCacheKey(key.template, r, n)
		switch {
		case err != nil && len(key.tables) > 0:
			return err
		case err != nil:
			s.logger.Info("a cache key does not apply to a table", "reason", err)
		case !slices.Contains(bound.positions, -1):
			r.cacheKeys = append(r.cacheKeys, bound)
			r.decisive = append(r.decisive, bound.positions...)
		}
	}
	return nil
}

func (s *Shaper) bindCacheKey(template Template, r *route, n names) (boundKey, error) {
	bound := boundKey{texts: []string{""}}
	say := func(text string) { bound.texts[len(bound.texts)-1] += text }
	insert := func(position int) {
		bound.texts = append(bound.texts, "")
		bound.positions = append(bound.positions, position)
	}
	for i, part := range template {
		switch place, isPlace := placeOf(part, s.database, n.table); {
		case i%2 == 0:
			say(part)
		case isPlace:
			say(place)
		case strings.EqualFold(part, "key") && len(r.rowKey) > 0:
			for j, position := range r.rowKey {
				say(":"[:min(j, 1)])
				insert(position)
			}
		default:
			position, err := n.locate(rowfilter.Unquote(part, `"`))
			if err != nil {
				return bound, err
			}
			insert(position)
		}
	}
	return bound, nil
}

// of returns nil for a row that lacks a value.
func (k boundKey) of(row change.Row) (key []byte) {
	for i, position := range k.positions {
		if row[position].Presence != change.Present {
			return nil
		}
		key = append(append(key, k.texts[i]...), row[position].Text...)
	}
	return append(key, k.texts[len(k.positions)]...)
}
