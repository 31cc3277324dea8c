package routing

import (
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
)

// keyPlaceholder stands in a cache key for the columns of a row's key, joined by colons.
const keyPlaceholder = "key"

// BoundCacheKey is a CacheKey bound to one table schema: literal texts, with a column's value between each two.
type BoundCacheKey struct {
	// texts[i] comes before the value at positions[i], and there is one more text at the end.
	texts     []string
	positions []int
}

// Of returns a row's cache key, or nil if one of its values is NULL or unknown.
func (k BoundCacheKey) Of(row change.Row) []byte {
	var key []byte
	for i, position := range k.positions {
		if row[position].Presence != change.Present {
			return nil
		}
		key = append(key, k.texts[i]...)
		key = append(key, row[position].Text...)
	}
	return append(key, k.texts[len(k.positions)]...)
}

func (k *BoundCacheKey) addText(text string) {
	k.texts[len(k.texts)-1] += text
}

func (k *BoundCacheKey) addColumn(position int) {
	k.positions = append(k.positions, position)
	k.texts = append(k.texts, "")
}

// bindCacheKeys applies the setting Invalidate. A missing column is an error only for a key that names its tables.
func (r *Router) bindCacheKeys(route *Route, names tableNames) error {
	for _, key := range r.Invalidate {
		if !names.matches(key.tables) {
			continue
		}
		bound, err := r.bindCacheKey(key.template, route.RowKey, names)
		switch {
		case err != nil && len(key.tables) > 0:
			return err
		case err != nil:
			r.logger.Info("a cache key does not apply to a table", "reason", err)
		case !slices.Contains(bound.positions, addedLater):
			route.CacheKeys = append(route.CacheKeys, bound)
			route.routedBy = append(route.routedBy, bound.positions...)
		}
	}
	return nil
}

func (r *Router) bindCacheKey(template Template, rowKey []int, names tableNames) (BoundCacheKey, error) {
	bound := BoundCacheKey{texts: []string{""}}
	for _, s := range template {
		value, fromTable := tablePlaceholder(s.text, r.database, names.table)
		switch {
		case !s.isPlaceholder:
			bound.addText(s.text)
		case fromTable:
			bound.addText(value)
		case strings.EqualFold(s.text, keyPlaceholder) && len(rowKey) > 0:
			for i, position := range rowKey {
				if i > 0 {
					bound.addText(":")
				}
				bound.addColumn(position)
			}
		default:
			position, err := names.locate(rowfilter.Unquote(s.text, `"`))
			if err != nil {
				return BoundCacheKey{}, err
			}
			bound.addColumn(position)
		}
	}
	return bound, nil
}

// columns returns the columns that the key's placeholders name.
func (k CacheKey) columns() []ColumnName {
	var columns []ColumnName
	for _, s := range k.template {
		if s.isPlaceholder && !isTablePlaceholder(s.text) && !strings.EqualFold(s.text, keyPlaceholder) {
			columns = append(columns, ColumnName{tables: k.tables, name: rowfilter.Unquote(s.text, `"`)})
		}
	}
	return columns
}
