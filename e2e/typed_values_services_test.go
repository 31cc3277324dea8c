//go:build services

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestIcebergHoldsNumbersThatComeLate(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE TABLE wallet (id numeric(78,0) PRIMARY KEY, coins numeric, units numeric(78,0)[]);
		INSERT INTO wallet VALUES (1, 1.5, '{5}'), (2, 2, '{6}')`)
	s.run("run", "--once")
	s.sql("INSERT INTO wallet VALUES (1e40, 4e-13, ARRAY[1e40]), (1e40 + 1, 1, '{1}')")
	s.run("run", "--once")
	s.sql("DELETE FROM wallet WHERE id = 2; ALTER TABLE wallet ADD note text")
	s.run("run", "--once")
	s.run("erase", "--table", "wallet", "--where", "id=2")
	s.checkWarehouse()

	folder := s.path("warehouse/public/wallet_history/metadata")
	version := strings.TrimSpace(string(s.read("warehouse/public/wallet_history/metadata/version-hint.text")))
	const totals = "SELECT count(DISTINCT id), sum(coins)::decimal(20,13), max(units[1]) FROM '%s'"
	for _, file := range s.pyIceberg(s.status().Tables[0].Metadata, filepath.Join(folder, "v"+version+".metadata.json")) {
		equal(t, "totals", testenv.DuckDB(t, fmt.Sprintf(totals, file)), "3|2.5000000000004|1e+40")
	}
}
