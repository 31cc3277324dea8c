//go:build services

package e2e

import "testing"

func TestAParentsWarehouseTableHasItsHeirsRows(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE TABLE payment (id int PRIMARY KEY, payer text, amount numeric(20, 2), fee numeric);
		CREATE TABLE card (brand text, PRIMARY KEY (id)) INHERITS (payment);
		INSERT INTO payment VALUES (1, 'ann', 1, 0.5); INSERT INTO card VALUES (1, 'bob', 2, 1, 'x'), (2, 'forget-me', 3, 1, 'y')`)
	s.run("run", "--once")
	s.sql("UPDATE payment SET amount = amount + 1; INSERT INTO card VALUES (3, 'cy', 4, 2, 'z')")
	s.run("run", "--once")
	s.checkWarehouse()

	s.sql("DELETE FROM card WHERE id = 2")
	archiver := s.startStreaming("run", "--compact-interval", "300ms")
	s.run("erase", "--table", "payment", "--where", "payer=forget-me")
	s.stop(archiver)
	files := "read_parquet('" + s.archive + "/warehouse/**/*.parquet', union_by_name = true)"
	equal(t, "erased values in the warehouse", s.duck("SELECT count(*) FILTER (payer = 'forget-me') FROM "+files), "0")
}
