package mysqldb

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	serverA = "aaaaaaaa-0000-0000-0000-000000000000"
	serverB = "bbbbbbbb-0000-0000-0000-000000000000"
)

func TestLSN(t *testing.T) {
	for _, c := range []struct {
		mariaDB bool
		sets    []string
		want    int64
	}{
		{sets: []string{""}, want: 1},
		{sets: []string{serverA + ":1-5:7,\n" + serverB + ":1-2"}, want: 9},
		{sets: []string{serverA + ":1-5", serverA + ":3-6"}, want: 7},
		{sets: []string{serverA + ":1-5", serverA + ":tag:1"}, want: 7},
		{mariaDB: true, sets: []string{"0-1-10,1-1-5"}, want: 16},
		{mariaDB: true, sets: []string{"0-1-10", "0-2-11"}, want: 12},
	} {
		server := &Server{MariaDB: c.mariaDB}
		set, err := server.ParseSet(c.sets...)
		require.NoError(t, err)
		require.Equal(t, c.want, LSN(set), c.sets)
	}

	_, err := new(Server).ParseSet("0-1-10")
	require.Error(t, err, "MySQL took MariaDB's GTID")
}

func TestLSNCountsDistinctTransactionsInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	set, err := new(Server).ParseSet()
	require.NoError(t, err)

	seen := map[string]bool{}
	for range 200 {
		origin := []string{serverA, serverB}[random.IntN(2)]
		gtid := fmt.Sprintf("%s:%d", origin, 1+random.IntN(80))
		seen[gtid] = true
		require.NoError(t, set.Update(gtid))
		require.EqualValues(t, len(seen)+1, LSN(set))
	}
}

func TestFilePositionsSortByNumber(t *testing.T) {
	ascending := []filePosition{
		{file: "bin.999999", offset: "99"},
		{file: "bin.999999", offset: "100"},
		{file: "bin.1000000", offset: "4"},
	}
	for i, p := range ascending {
		require.Zero(t, p.compare(p))
		for _, later := range ascending[i+1:] {
			require.Negative(t, p.compare(later))
			require.Positive(t, later.compare(p))
		}
	}
}
