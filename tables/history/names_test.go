package history

import (
	"math/rand/v2"
	"regexp"
	"testing"

	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

func TestFieldNamesAreSafeDistinctAndStable(t *testing.T) {
	sources := []string{"a", "A", "a_2", "a 2", "a__100", "a__102", "_op", "_OP", "9", "_9", "é", "_u00e9", "", "İ"}
	safe := regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		table := &manifests.Table{}
		for step := range 12 {
			field := manifests.Field{
				Field:  parquet.Field{ID: int32(100 + 2*step)},
				Source: sources[random.IntN(len(sources))],
			}
			before := map[int32]string{}
			for i := range table.Fields {
				old := &table.Fields[i]
				old.Retired = old.Retired || old.Source == field.Source || random.IntN(8) == 0
				if !old.Retired && old.Name == SafeName(old.Source) {
					before[old.ID] = old.Name
				}
			}
			table.Fields = append(table.Fields, field)
			nameFields(table)
			seen := map[string]bool{}
			for _, f := range table.Fields {
				was, mustKeep := before[f.ID]
				usable := !seen[f.Name] && safe.MatchString(f.Name) && !parquet.IsReserved(f.Name)
				if !usable || mustKeep && was != f.Name {
					t.Fatalf("seed %d: field %d of %+v", seed, f.ID, table.Fields)
				}
				seen[f.Name] = true
			}
		}
	}
}
