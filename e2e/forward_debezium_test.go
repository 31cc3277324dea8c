//go:build integration

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEventsHaveWhatDebeziumsConsumersDependOn(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE TABLE a (id int PRIMARY KEY, tenant int); INSERT INTO a VALUES (1, 8), (2, 7), (3, 7), (4, 8);
		CREATE TABLE b (id int PRIMARY KEY, tenant int); INSERT INTO b VALUES (1, 8), (2, 7), (3, 8);
		CREATE TABLE empty (id int PRIMARY KEY, tenant int);
		CREATE TABLE price (until date PRIMARY KEY, tenant int, flag varbit(1), n numeric)`)
	s.run("run", "--once")
	s.sql("INSERT INTO price VALUES ('infinity', 9, '1', 'NaN'), ('-infinity', 9, '0', 'Infinity')")
	s.run("run", "--once")

	read := func(words ...string) (snapshots string, rows []string) {
		sequences := map[string]bool{}
		for line := range strings.Lines(s.run(append(words, "--to", "-", "--decimals", "string")...).stdout) {
			var event struct {
				After  json.RawMessage
				Source struct {
					Snapshot, Sequence string
					TxID               *int64
				}
			}
			require.NoError(t, json.Unmarshal([]byte(line), &event))
			require.NotNil(t, event.Source.TxID, line)
			require.False(t, sequences[event.Source.Sequence], line)
			sequences[event.Source.Sequence] = true
			snapshots += fmt.Sprint(event.Source.Snapshot, " ")
			rows = append(rows, string(event.After))
		}
		return strings.TrimSpace(snapshots), rows
	}

	snapshots, rows := read("replay", "--operation", "read,insert")
	require.Equal(t, "first true true true true true last false false", snapshots)
	require.Equal(t, []string{
		`{"until":2147483647,"tenant":9,"flag":true,"n":"NAN"}`,
		`{"until":-2147483648,"tenant":9,"flag":false,"n":"POSITIVE_INFINITY"}`,
	}, rows[7:])

	snapshots, _ = read("replay", "--operation", "read", "--where", "tenant=7")
	require.Equal(t, "first true last", snapshots)
	snapshots, _ = read("replay", "--snapshot", "--where", "tenant=7")
	require.Equal(t, "first true last", snapshots)
}
