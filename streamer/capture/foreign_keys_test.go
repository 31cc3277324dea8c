package capture

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

// keyTo returns a key from a column to the id of a parent, which cascades deletes and updates.
func keyTo(parent change.Name, column string) ForeignKey {
	return ForeignKey{
		Columns:       []string{column},
		Parent:        parent,
		ParentColumns: []string{"id"},
		OnDelete:      change.Cascade,
		OnUpdate:      change.Cascade,
	}
}

func childOf(name change.Name, keys ...ForeignKey) Layout {
	layout := layoutOf(name, "id", "a", "b")
	layout.ForeignKeys = keys
	return layout
}

func TestForeignKeysFollowStatements(t *testing.T) {
	withTables(t, []Layout{layoutOf(orders, "id"), childOf(items)}, func(s *Session) {
		require.NoError(t, s.Alter(items, Alteration{Keys: KeyChanges{Added: []ForeignKey{keyTo(orders, "A")}}}))
		require.NoError(t, s.Alter(items, Alteration{Renamed: map[string]string{"a": "owner"}}))
		require.NoError(t, s.Alter(orders, Alteration{Renamed: map[string]string{"id": "number"}}))
		require.NoError(t, s.Rename(orders, notes, true, ""))

		child := s.Table(items)
		want := keyTo(notes, "owner")
		want.ParentColumns = []string{"number"}
		require.Equal(t, []ForeignKey{want}, child.Layout.ForeignKeys)
		require.Equal(t, []change.ForeignKey{{
			Columns:       []int32{2},
			ParentID:      s.Table(notes).ID,
			ParentColumns: []int32{1},
			OnDelete:      change.Cascade,
			OnUpdate:      change.Cascade,
		}}, child.TableSchema.ForeignKeys)

		require.NoError(t, s.Alter(items, Alteration{Keys: KeyChanges{Dropped: []string{"items_ibfk_1"}}}))
		require.Empty(t, child.Layout.allCascades())
		require.False(t, child.Stale)

		require.NoError(t, s.Alter(items, Alteration{Keys: KeyChanges{Added: []ForeignKey{keyTo(orders, "b")}}}))
		require.True(t, child.Stale, "the parent is not captured")
	})
}

func TestKeysTurnOpaqueIfItIsUnclearWhichWasDropped(t *testing.T) {
	named := keyTo(notes, "b")
	named.Name = "kept"
	layout := childOf(items, keyTo(orders, "a"), keyTo(orders, "b"), named)
	layout.dropForeignKey("items_ibfk_2", true)
	require.Equal(t, []ForeignKey{named}, layout.ForeignKeys)
	require.Len(t, layout.Cascades, 2)
}

func TestTheCatalogMustConfirmTheCascades(t *testing.T) {
	key := keyTo(orders, "a")
	none := Layout{}
	exact := Layout{ForeignKeys: []ForeignKey{key}}
	opaque := Layout{Cascades: []Cascade{key.Opaque()}}
	other := Layout{ForeignKeys: []ForeignKey{keyTo(orders, "b")}}

	require.False(t, cascadesDiffer(&exact, &exact))
	require.False(t, cascadesDiffer(&opaque, &exact), "as in an archive of format 1")
	require.False(t, cascadesDiffer(&opaque, &none))
	require.True(t, cascadesDiffer(&none, &exact))
	require.True(t, cascadesDiffer(&none, &opaque))
	require.True(t, cascadesDiffer(&exact, &none))
	require.True(t, cascadesDiffer(&exact, &other))
}
