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
)

const grants = "GRANT REPLICATION SLAVE, REPLICATION CLIENT, PROCESS ON *.*, and SELECT, LOCK TABLES on the database"

// settings are skipped where the server lacks them.
var settings = []struct {
	name, want string
	severity   problem.Severity
	why        string
}{
	{"log_bin", "ON", problem.Failure, "there is no binlog"},
	{"binlog_format", "ROW", problem.Failure, "the binlog lacks rows"},
	{"binlog_row_image", "FULL", problem.Failure, "the binlog lacks columns"},
	{"binlog_row_metadata", "FULL", problem.Failure, "the binlog lacks column names"},
	{"binlog_row_value_options", "", problem.Failure, "the binlog has only parts of JSON values"},
	{"gtid_mode", "ON", problem.Failure, "transactions have no ids (enforce_gtid_consistency comes first)"},
	{"gtid_strict_mode", "ON", problem.Warning, "ids can come out of order, which is a gap"},
	{"sync_binlog", "1", problem.Warning, "a power cut can take commits out of the binlog"},
	{"binlog_order_commits", "ON", problem.Warning, "a copy can miss a commit that is under way as it begins"},
}

func (s *Source) settingFindings() (findings []problem.Finding) {
	variables := s.server.Variables
	if _, found := variables["binlog_row_metadata"]; !found {
		return []problem.Finding{
			{
				Check:    "version",
				Severity: problem.Failure,
				Detail:   variables["version"] + " is too old",
				Fix:      "use MySQL 8 or MariaDB 10.5, or later",
			},
		}
	}
	check := func(name, want string, severity problem.Severity, why string) {
		if value, found := variables[name]; found && value != want {
			findings = append(
				findings,
				problem.Finding{
					Check:    name,
					Severity: severity,
					Detail:   fmt.Sprintf("%s is %s, so %s", name, value, why),
					Fix:      fmt.Sprintf("set %s = '%s' in the server's configuration", name, want),
				},
			)
		} else if found {
			findings = append(
				findings,
				problem.Finding{Check: name, Severity: problem.Fine, Detail: cmp.Or(value, "none")},
			)
		}
	}
	for _, setting := range settings {
		check(setting.name, setting.want, setting.severity, setting.why)
	}
	if s.server.ReadOnly() {
		name := "log_replica_updates"
		if variables[name] == "" {
			name = "log_slave_updates"
		}
		check(name, "ON", problem.Failure, "a replica's binlog lacks its source's changes")
		check(
			"replica_preserve_commit_order",
			"ON",
			problem.Warning,
			"an archive cannot go on inside a transaction after a failover",
		)
	}
	return findings
}

func (s *Source) checkSettings() error {
	for _, f := range s.settingFindings() {
		if f.Severity == problem.Failure {
			return problem.New(f.Fix+"; `waltrail doctor` lists all that is wrong", errors.New(f.Detail))
		}
	}
	return nil
}

func explainAccess(err error) error {
	if code := mysqldb.Code(
		err,
	); code == mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR ||
		code == mysql.ER_ACCESS_DENIED_ERROR {
		return problem.New(grants, err)
	}
	return err
}

// Examine is for doctor.
func (s *Source) Examine(ctx context.Context) ([]problem.Finding, *cost.Workload) {
	if _, err := s.Identify(ctx); err != nil {
		return []problem.Finding{problem.Found("connection", err, "check --source")}, nil
	}
	d := database{s.server, s}
	findings := append(
		[]problem.Finding{
			{Check: "connection", Severity: problem.Fine, Detail: d.Host + ", version " + d.Variables["version"]},
		},
		s.settingFindings()...)
	if s.checkSettings() == nil {
		findings = append(findings, d.examineAccess(ctx)...)
	}
	if seconds, _ := strconv.Atoi(d.Variables["binlog_expire_logs_seconds"]); seconds > 0 && seconds < 24*60*60 {
		findings = append(findings, problem.Finding{
			Check:    "binlog_expire_logs_seconds",
			Severity: problem.Warning,
			Detail: fmt.Sprintf(
				"an outage of %s is a gap",
				time.Duration(seconds)*time.Second,
			),
			Fix: "keep the binlog for some days",
		})
	}
	catalog, _ := d.Catalog(ctx) // its error is a finding below
	for _, table := range catalog.Tables {
		for _, cascade := range table.Cascades {
			findings = append(findings, problem.Finding{
				Check:    "cascades",
				Severity: problem.Warning,
				Detail: fmt.Sprintf(
					"changes of %s cascade to %s, which the binlog does not show: that table is then stale until it is copied again, and its history lacks them",
					cascade.Parent,
					table.Name,
				),
				Fix: "let the application or a trigger change those rows",
			})
		}
	}
	return append(findings, s.capture().Examine(ctx)...), nil
}

func (d database) examineAccess(ctx context.Context) (findings []problem.Finding) {
	executed, _, err := d.Logged(ctx)
	if err = cmp.Or(err, d.checkFilter(ctx)); err == nil {
		err = d.readBinlog(ctx, executed, nil, func(*event) error { return errEnough })
	}
	if err != nil {
		return []problem.Finding{problem.Found("binlog", err, grants)}
	}
	findings = []problem.Finding{{Check: "binlog", Severity: problem.Fine, Detail: "can be read"}}
	if _, err := d.Texts(ctx, "SELECT 1 FROM information_schema.INNODB_TRX LIMIT 1"); err != nil {
		findings = append(
			findings,
			problem.Finding{
				Check:    "privileges",
				Severity: problem.Warning,
				Detail:   "without PROCESS, a long read cannot give way to an ALTER TABLE that waits for it",
				Fix:      grants,
			},
		)
	}
	return findings
}

func (d database) checkFilter(ctx context.Context) error {
	status, err := d.Texts(ctx, "SHOW BINARY LOG STATUS")
	if mysqldb.Code(err) == mysql.ER_PARSE_ERROR {
		status, err = d.Texts(ctx, "SHOW MASTER STATUS")
	}
	lists := func(list string) bool { return slices.Contains(strings.Split(d.Fold(list), ","), d.Database) }
	if len(status) > 0 && (status[0][2] != "" && !lists(status[0][2]) || lists(status[0][3])) {
		return problem.Newf("change binlog-do-db or binlog-ignore-db", "the binlog leaves out database %s", d.Database)
	}
	return explainAccess(err)
}
