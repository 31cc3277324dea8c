package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/waltrail/waltrail/internal/health/cost"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// grantsFix is the next step for a user who lacks a privilege.
const grantsFix = "GRANT REPLICATION SLAVE, REPLICATION CLIENT, PROCESS ON *.*, and SELECT, LOCK TABLES on the database"

// setting is a server variable and the value that it should have.
type setting struct {
	name, want string
	severity   problem.Severity
	// otherwise says what goes wrong with another value.
	otherwise string
}

func required(name, want, otherwise string) setting {
	return setting{name: name, want: want, severity: problem.Failure, otherwise: otherwise}
}

func advised(name, want, otherwise string) setting {
	return setting{name: name, want: want, severity: problem.Warning, otherwise: otherwise}
}

// settingsFor returns the settings to check. Some exist only in MySQL, or only in MariaDB.
func settingsFor(server *mysqldb.Server) []setting {
	settings := []setting{
		required("log_bin", "ON", "there is no binlog"),
		required("binlog_format", "ROW", "the binlog lacks rows"),
		required("binlog_row_image", "FULL", "the binlog lacks columns"),
		required("binlog_row_metadata", "FULL", "the binlog lacks column names"),
		required("binlog_row_value_options", "", "the binlog has only parts of JSON values"),
		required("gtid_mode", "ON", "transactions have no ids (enforce_gtid_consistency comes first)"),
		advised("gtid_strict_mode", "ON", "ids can come out of order, which is a gap"),
		advised("sync_binlog", "1", "a power cut can take commits out of the binlog"),
		advised("binlog_order_commits", "ON", "a copy can miss a commit that is under way as it begins"),
	}
	if !server.ReadOnly() {
		return settings
	}

	logUpdates := "log_replica_updates"
	if server.Variables[logUpdates] == "" {
		logUpdates = "log_slave_updates"
	}
	return append(settings,
		required(logUpdates, "ON", "a replica's binlog lacks its source's changes"),
		advised("replica_preserve_commit_order", "ON", "an archive cannot go on inside a transaction after a failover"),
	)
}

// settingFindings returns a finding for each setting that the server has.
func (s *Source) settingFindings() []problem.Finding {
	variables := s.server.Variables
	if _, found := variables["binlog_row_metadata"]; !found {
		return []problem.Finding{{
			Check:    "version",
			Severity: problem.Failure,
			Detail:   variables["version"] + " is too old",
			Fix:      "use MySQL 8 or MariaDB 10.5, or later",
		}}
	}

	var findings []problem.Finding
	for _, setting := range settingsFor(s.server) {
		if value, found := variables[setting.name]; found {
			findings = append(findings, setting.judge(value))
		}
	}
	return findings
}

func (s setting) judge(value string) problem.Finding {
	if value == s.want {
		return problem.Finding{Check: s.name, Severity: problem.Fine, Detail: cmp.Or(value, "none")}
	}
	return problem.Finding{
		Check:    s.name,
		Severity: s.severity,
		Detail:   fmt.Sprintf("%s is %s, so %s", s.name, value, s.otherwise),
		Fix:      fmt.Sprintf("set %s = '%s' in the server's configuration", s.name, s.want),
	}
}

// checkSettings returns an error for the first setting that rules out streaming.
func (s *Source) checkSettings() error {
	for _, f := range s.settingFindings() {
		if f.Severity == problem.Failure {
			return problem.New(f.Fix+"; `waltrail doctor` lists all that is wrong", errors.New(f.Detail))
		}
	}
	return nil
}

// explainAccess adds the needed grants to an error that denies access.
func explainAccess(err error) error {
	switch mysqldb.Code(err) {
	case mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, mysql.ER_ACCESS_DENIED_ERROR:
		return problem.New(grantsFix, err)
	}
	return err
}

// Survey returns the tables that the table patterns take. It changes nothing.
func (s *Source) Survey(ctx context.Context) ([]*privacy.Facts, error) {
	if _, err := s.Identify(ctx); err != nil {
		return nil, err
	}
	return s.capture().Survey(ctx)
}

// Examine runs the doctor command's checks. It does not estimate a workload.
func (s *Source) Examine(ctx context.Context) ([]problem.Finding, *cost.Workload) {
	if _, err := s.Identify(ctx); err != nil {
		return []problem.Finding{problem.Found("connection", err, "check --source")}, nil
	}
	d := database{Server: s.server, source: s}

	findings := []problem.Finding{
		{Check: "connection", Severity: problem.Fine, Detail: d.Host + ", version " + d.Variables["version"]},
	}
	findings = append(findings, s.settingFindings()...)
	if s.checkSettings() == nil {
		findings = append(findings, d.accessFindings(ctx)...)
	}
	findings = append(findings, d.expiryFindings()...)
	findings = append(findings, d.rdsFindings(ctx)...)
	findings = append(findings, d.cascadeFindings(ctx)...)
	return append(findings, s.capture().Examine(ctx)...), nil
}

// expiryFindings warns of a binlog that is kept for less than a day. The value 0 keeps it for ever.
func (d database) expiryFindings() []problem.Finding {
	const name = "binlog_expire_logs_seconds"
	const secondsPerDay = 24 * 60 * 60
	seconds, _ := strconv.Atoi(d.Variables[name])
	if seconds <= 0 || seconds >= secondsPerDay {
		return nil
	}
	return []problem.Finding{{
		Check:    name,
		Severity: problem.Warning,
		Detail:   fmt.Sprintf("an outage of %s is a gap", time.Duration(seconds)*time.Second),
		Fix:      "keep the binlog for some days",
	}}
}

// accessFindings checks the user's privileges by using them.
func (d database) accessFindings(ctx context.Context) []problem.Finding {
	if err := d.tryBinlog(ctx); err != nil {
		return []problem.Finding{problem.Found("binlog", err, grantsFix)}
	}
	findings := []problem.Finding{{Check: "binlog", Severity: problem.Fine, Detail: "can be read"}}

	// This view needs the PROCESS privilege.
	if _, err := d.Query(ctx, "SELECT 1 FROM information_schema.INNODB_TRX LIMIT 1"); err != nil {
		findings = append(findings, problem.Finding{
			Check:    "privileges",
			Severity: problem.Warning,
			Detail:   "without PROCESS, a long read cannot give way to an ALTER TABLE that waits for it",
			Fix:      grantsFix,
		})
	}
	return findings
}

// tryBinlog reads one event.
func (d database) tryBinlog(ctx context.Context) error {
	executed, _, err := d.GTIDSets(ctx)
	if err != nil {
		return err
	}
	if err := d.checkBinlogFilter(ctx); err != nil {
		return err
	}
	return d.readBinlog(ctx, executed, nil, func(*event) error { return errStopReading })
}

// checkBinlogFilter returns an error if the server is set up not to log the database.
func (d database) checkBinlogFilter(ctx context.Context) error {
	status, err := d.Query(ctx, "SHOW BINARY LOG STATUS")
	if mysqldb.Code(err) == mysql.ER_PARSE_ERROR {
		// MariaDB and older versions of MySQL know the statement by this name.
		status, err = d.Query(ctx, "SHOW MASTER STATUS")
	}
	if len(status) == 0 {
		return explainAccess(err)
	}

	doDB := status[0][2]
	ignoreDB := status[0][3]
	isIn := func(list string) bool { return slices.Contains(strings.Split(d.FoldName(list), ","), d.Database) }
	included := doDB == "" || isIn(doDB)
	if !included || isIn(ignoreDB) {
		return problem.Newf("change binlog-do-db or binlog-ignore-db", "the binlog leaves out database %s", d.Database)
	}
	return explainAccess(err)
}
