package parquet

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

func TestAFieldMovesToATypeThatHoldsItsValues(t *testing.T) {
	power := func(exponent int) string { return "1" + strings.Repeat("0", exponent) }
	fraction := func(exponent int) string { return "0." + strings.Repeat("0", exponent-1) + "1" }
	third := "0." + strings.Repeat("3", 30)
	for _, c := range []struct {
		values string
		isKey  bool
		want   string
	}{
		{values: "19.990000000000000000000000000000 -0.000000000001 " + power(25), want: "decimal 12"},
		{values: fraction(13), want: "decimal 18"},
		{values: "-" + power(27) + " 0.5", want: "decimal 6"},
		{values: power(37), want: "decimal 0"},
		{values: third + " 19.99", want: "decimal 30"},
		{values: third + " " + power(9), want: "decimal 24"},
		{values: third + " " + power(9), isKey: true, want: "string 0"},
		{values: fraction(13) + " " + power(27), want: "float64 0"},
		{values: power(40) + " 5.00", want: "float64 0 integers"},
		{values: power(40), isKey: true, want: "string 0 integers"},
		{values: fraction(400), want: "string 0"},
		{values: "NaN -Infinity 1.5", want: "float64 0"},
		{values: "NaN " + power(20), want: "decimal 12"},
		{values: "NaN " + power(20), isKey: true, want: "string 0"},
		{values: "{1,NULL," + fraction(13) + "} [0:0]={2}", want: "decimal 18 list"},
		{values: "{1} [0:0][0:0]={{2}}", want: "string 0"},
	} {
		column := change.Column{Type: change.Type{Kind: change.Decimal, List: c.values[0] == '{'}}
		var needs Needs
		for value := range strings.FieldsSeq(c.values) {
			needs.add(needsOf(column.Type, []byte(value)))
		}

		move, moved := MoveFor(StoredType(column), needs, c.isKey)
		got := fmt.Sprint(move.Type.Kind, " ", move.Type.Scale)
		if move.Integers {
			got += " integers"
		}
		if move.Type.List {
			got += " list"
		}
		require.Equal(t, c.want, got, c.values)
		require.Equal(t, c.want != "decimal 12", moved, c.values)
	}
}
