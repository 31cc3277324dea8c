package restore

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waltrail/waltrail/internal/problem"
)

// copyColumn finds the column in the context of an error in COPY, which goes on to quote the value.
var copyColumn = regexp.MustCompile(`^COPY [^:]*, line \d+, column ([^:]+):`)

// explain rewords the target's errors, because many of its messages quote row values.
func explain(action string, err error) error {
	var server *pgconn.PgError
	if !errors.As(err, &server) {
		return err
	}
	var about []string
	if match := copyColumn.FindStringSubmatch(server.Where); match != nil {
		server.ColumnName = match[1]
	}
	for _, part := range [][2]string{{"table", server.TableName}, {"column", server.ColumnName}, {"constraint", server.ConstraintName}} {
		if part[1] != "" {
			about = append(about, fmt.Sprintf("%s %q", part[0], part[1]))
		}
	}
	cause := "the target refused it"
	fix := "the target's log has the details"
	switch code := server.Code; {
	case code == pgerrcode.ForeignKeyViolation:
		cause = "rows refer to rows that are not there"
		fix = "restore the table that they refer to as well, or drop that constraint in the target"
	case code == pgerrcode.InsufficientPrivilege:
		cause = server.Message
		fix = "connect as the tables' owner, with CREATE on the database if tables are missing"
	case code == pgerrcode.OutOfMemory:
		cause = server.Message
		fix = "raise max_locks_per_transaction, or restore a part at a time with --table"
	case code == pgerrcode.DiskFull:
		cause = server.Message
		fix = "free space on the target"
	case pgerrcode.IsOperatorIntervention(code),
		pgerrcode.IsTransactionRollback(code),
		pgerrcode.IsConnectionException(code):
		return problem.Temporary("try again", fmt.Errorf("%s: %s", action, server.Message))
	case pgerrcode.IsDataException(code):
		cause = "a value does not fit the target's type or encoding"
		fix = "give the target the schema that the source had at that moment"
	case pgerrcode.IsIntegrityConstraintViolation(code):
		cause = "a row breaks a constraint or has no partition"
		fix = "give the target the schema that the source had at that moment"
	}
	return problem.Newf(
		fix+"; nothing was restored",
		"%s: %s (%s)",
		action,
		cause,
		strings.Join(append(about, "SQLSTATE "+server.Code), ", "),
	)
}
