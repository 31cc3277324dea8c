package mysql

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/waltrail/waltrail/internal/problem"
)

const (
	rdsRetention      = "binlog retention hours"
	rdsRetentionQuery = "SELECT value FROM mysql.rds_configuration WHERE name = '" + rdsRetention + "'"
	rdsRetentionFix   = "CALL mysql.rds_set_configuration('" + rdsRetention + "', 168)"
)

// rdsFindings checks how long RDS or Aurora keeps the binlog. They purge it by a setting of their own, whatever the
// server's variables say. There are no findings for any other server.
func (d database) rdsFindings(ctx context.Context) []problem.Finding {
	rows, err := d.Query(ctx, rdsRetentionQuery)
	if err == nil && len(rows) > 0 {
		return []problem.Finding{judgeRDSRetention(rows[0][0])}
	}
	if !strings.HasPrefix(d.Variables["basedir"], "/RDSDBBIN/") {
		return nil
	}
	return []problem.Finding{{
		Check:    rdsRetention,
		Severity: problem.Warning,
		Detail:   "RDS's " + rdsRetention + " cannot be read, and by default it keeps no binlog for an outage",
		Fix:      "GRANT SELECT ON mysql.rds_configuration, or see to it with " + rdsRetentionFix,
	}}
}

// judgeRDSRetention takes the setting's value, which is "" for NULL.
func judgeRDSRetention(value string) problem.Finding {
	const hoursPerDay = 24
	finding := problem.Finding{Check: rdsRetention, Fix: rdsRetentionFix}
	switch hours, _ := strconv.Atoi(value); {
	case hours <= 0:
		finding.Severity = problem.Failure
		finding.Detail = "RDS's " + rdsRetention + " is not set, so it purges the binlog within minutes, " +
			"and any outage can be a gap"
	case hours < hoursPerDay:
		finding.Severity = problem.Warning
		finding.Detail = fmt.Sprintf("RDS's %s is %d, so a longer outage is a gap", rdsRetention, hours)
	default:
		return problem.Finding{Check: rdsRetention, Severity: problem.Fine, Detail: value}
	}
	return finding
}
