//go:build bench

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestMySQL(t *testing.T) {
	const rows = 1_000_000
	server := testenv.StartMySQL(t, false, "--innodb-buffer-pool-size=1G", "--innodb-redo-log-capacity=1G")
	home := t.TempDir()
	server.SQL(t, `CREATE DATABASE shop; CREATE TABLE shop.products (id bigint PRIMARY KEY, tenant_id int NOT NULL, sku varchar(20) NOT NULL, title varchar(80) NOT NULL,
price_cents bigint NOT NULL, weight decimal(10,3), in_stock bool, attrs json, created_on date, updated_at timestamp(6) NOT NULL)`)
	stream := func(archive string) sample {
		return measure(t, exec.Command(filepath.Join(programs, "waltrail"), "stream", "--once",
			"--source", server.URL("shop"), "--archive", filepath.Join(home, archive)))
	}
	checked := func(prefix string) func(int) sample {
		return func(round int) sample {
			archive := fmt.Sprint(prefix, round)
			result := stream(archive)
			if got := testenv.DuckDB(t, "SELECT count(*), count(DISTINCT after['id']) FROM '"+filepath.Join(home,
				archive)+"/batches/*/*.parquet' WHERE op IN ('c', 'r')"); got != fmt.Sprint(rows, "|", rows) {
				t.Fatalf("rows, and different ones: %s", got)
			}
			return result
		}
	}
	for round := range rounds {
		stream(fmt.Sprint("drain", round))
	}
	var inserts strings.Builder
	for first := 0; first < rows; first += 100 {
		fmt.Fprintf(
			&inserts,
			`INSERT INTO shop.products WITH RECURSIVE n (i) AS (SELECT %d UNION ALL SELECT i + 1 FROM n WHERE i < %d)
SELECT i, i %% 200, CONCAT('SKU-', i), CONCAT('Product ', MD5(i * 7)), i * 37 %% 100000, i %% 50000 / 8, i %% 3 = 0,
JSON_OBJECT('color', ELT(1 + i %% 3, 'red', 'green', 'blue'), 'size', i %% 50), DATE '2020-01-01' + INTERVAL i %% 2000 DAY, SYSDATE(6) FROM n;`,
			first,
			first+99,
		)
	}
	server.SQL(t, inserts.String())
	client := func(program string, args ...string) func(int) sample {
		return func(int) sample {
			return measure(t, exec.Command(testenv.Program(t, program), append(
				[]string{
					"--no-defaults",
					"-h127.0.0.1",
					fmt.Sprint("-P", server.Port),
					"-uroot",
					"--result-file=" + os.DevNull,
				},
				args...)...))
		}
	}
	race(
		"MySQL: 1,000,000 inserts",
		contender{
			"`mysqlbinlog`, decoding rows to /dev/null",
			client("mysqlbinlog", "--read-from-remote-server", "--verbose", "--base64-output=DECODE-ROWS",
				"--to-last-log", "binlog.000001"),
		},
		contender{"`stream --once`", checked("drain")},
	)
	race(
		"MySQL: the first copy",
		contender{
			"`mysqldump` to /dev/null",
			client("mysqldump", "--single-transaction", "--set-gtid-purged=OFF", "shop"),
		},
		contender{"`stream --once`", checked("copy")},
	)
}
