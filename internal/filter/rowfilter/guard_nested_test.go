package rowfilter

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
)

func TestALaterCollectionHidesInheritedFieldsAtAnyDepth(t *testing.T) {
	const document = `{"email":{"$waltrail":"email"},"old":{"Email":"GONE","p":[{"ssn":"GONE"}],"ssn":"kept"},` +
		`"set":{"p.ssn":["GONE"]},"log":[{"email":null,"has_email":"kept"}]}`
	const want = `{"email":{"$waltrail":"email"},"old":{"Email":"[redacted]","p":[{"ssn":"[redacted]"}],"ssn":"kept"},` +
		`"set":{"p.ssn":"[redacted]"},"log":[{"email":null,"has_email":"kept"}]}`
	keys, err := mask.NewKeyring("", "")
	require.NoError(t, err)
	table := &change.Table{Dialect: change.MongoDB, Columns: mongodoc.Columns(nil)}
	table.Inherited = []string{"email", "p.ssn"}
	guard := NewGuard(table, keys)
	newRow := func() change.Row { return change.Row{change.Text([]byte("1")), change.Text([]byte(document))} }

	copied := newRow()
	update := &change.Change{Op: change.Update, Table: table, Before: newRow(), After: newRow()}
	require.True(t, guard.FilterRow(copied))
	require.True(t, guard.FilterChange(update))
	for _, row := range []change.Row{copied, update.Before, update.After} {
		require.JSONEq(t, want, string(row[1].Text))
	}
}
