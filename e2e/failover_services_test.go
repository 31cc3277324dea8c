//go:build services

package e2e

import (
	"testing"
)

func TestHandoverToANewServer(t *testing.T) {
	s := newSite(t)
	s.openShop()
	s.sql("ALTER TABLE orders ADD rush bool DEFAULT true")
	blue := s.db
	green := s.dumpTo()
	copies := s.copies()
	handover := args("handover", "--previous", blue.URL(), "--source", green.URL())

	s.trade(2)
	s.expect(1, handover, "public.log_1: 0 missing from the archive, 1 extra", `extra     at="2"`, "hand over again")
	equal(t, "slots left on the new server", green.SQL(t, "SELECT count(*) FROM pg_replication_slots"), "0")
	s.db = green
	s.trade(2)
	s.expect(0, handover, "EQUAL", "handed over")

	s.expect(1, args("stream", "--once", "--source", blue.URL()), "has moved on from this server")
	s.trade(3)
	s.sql("ALTER TABLE orders ADD later text; ALTER TABLE log ADD later text; UPDATE orders SET later = 'x' WHERE id = 5; INSERT INTO log VALUES (4, 'y', 'z')")
	s.checkClean(0)
	s.checkRestore()
	s.checkWarehouse()
	equal(t, "copies", s.copies(), copies)
	equal(t, "one history, in the same columns", s.query("SELECT string_agg(total::int::text, ' ' ORDER BY _seq) AS totals FROM public.orders_history WHERE _op = 'u' AND id < 5"),
		lines("totals", "1 2 3"))
	s.expect(0, args("verify", "--report", "-", "--public-key", s.publicKey()), "the old server had no further change")

	// The way back, to a server that has fallen behind.
	s.db = blue
	s.expect(1, args("handover"), "NOT EQUAL")
	s.expect(0, args("handover", "--force"), "a gap is recorded")
	s.checkClean(1)
}
