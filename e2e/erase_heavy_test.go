//go:build heavy

package e2e

import "testing"

func TestHeavyErasureOfALargeTenant(t *testing.T) {
	s := newSite(t, "max_wal_size=8GB")
	s.sql(`CREATE TABLE tenants (id int PRIMARY KEY, owner text); INSERT INTO tenants VALUES (1, 'ann@example.com'), (2, 'bob@example.com');
		CREATE TABLE files (id int PRIMARY KEY, tenant_id int, body text);
		INSERT INTO files SELECT g, CASE WHEN g % 10 = 0 THEN 2 ELSE 1 END, repeat(md5(g::text), 48) FROM generate_series(1, 1000000) g;
		ALTER TABLE files ADD FOREIGN KEY (tenant_id) REFERENCES tenants ON DELETE CASCADE`)
	s.run("stream", "--once")
	s.sql("DELETE FROM tenants WHERE id = 1")
	s.run("stream", "--once")
	s.run("compact")
	peak := s.peakMiB("erase", "--table", "tenants", "--where", "owner=ann@example.com")
	equal(t, "erasing 1.4 GB of changes stays under 1 GiB", peak < 1024, true)
	equal(t, "what is left", s.query("SELECT count(*) AS n, min(tenant_id) AS tenant FROM files_history"), lines("n,tenant", "100000,2"))
}
