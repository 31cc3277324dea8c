package mysqlddl

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
)

func TestTheForeignKeysOfADefinition(t *testing.T) {
	const definition = `CREATE TABLE child (
		a int COMMENT 'REFERENCES x ON DELETE CASCADE',
		CONSTRAINT plain FOREIGN KEY (a) REFERENCES kept (id) ON DELETE RESTRICT,
		CONSTRAINT FOREIGN KEY ix (a, b) REFERENCES other.pair (x, y) on update cascade on delete set null)`
	require.Equal(t, []capture.ForeignKey{
		{
			Name:          "plain",
			Columns:       []string{"a"},
			Parent:        change.Name{Schema: "shop", Name: "kept"},
			ParentColumns: []string{"id"},
		},
		{
			Columns:       []string{"a", "b"},
			Parent:        change.Name{Schema: "other", Name: "pair"},
			ParentColumns: []string{"x", "y"},
			OnDelete:      change.SetNull,
			OnUpdate:      change.Cascade,
		},
	}, ForeignKeys(definition, "shop"))
}

func TestStatementsAboutForeignKeys(t *testing.T) {
	const reference = " REFERENCES p (id) ON DELETE CASCADE"
	key := capture.ForeignKey{
		Columns:       []string{"a"},
		Parent:        change.Name{Schema: "db", Name: "p"},
		ParentColumns: []string{"id"},
		OnDelete:      change.Cascade,
	}
	added := capture.KeyChanges{Added: []capture.ForeignKey{key}}
	unsure := capture.KeyChanges{Unsure: []capture.Cascade{key.Opaque()}}
	for statement, want := range map[string]capture.KeyChanges{
		"CREATE TABLE db.t (a int, FOREIGN KEY (a)" + reference + ")":    added,
		"ALTER TABLE db.t ADD FOREIGN KEY (a)" + reference:               added,
		"CREATE TABLE db.t (a int" + reference + ")":                     unsure,
		"ALTER TABLE db.t ADD FOREIGN KEY IF NOT EXISTS (a)" + reference: unsure,
		"ALTER TABLE db.t DROP FOREIGN KEY f, DROP CONSTRAINT g": {
			Dropped:      []string{"f"},
			MaybeDropped: []string{"g"},
		},
	} {
		effect := parseOne(t, statement, 0)
		require.Equal(t, want, effect.Keys, statement)
		require.Empty(t, effect.Stale, statement)
	}
	require.NotEmpty(t, parseOne(t, "ALTER TABLE t ADD FOREIGN KEY (a) REFERENCES p ON UPDATE CASCADE", 0).Stale)
}
