package mysql

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/capture"
)

// The flags of a rows event that concern foreign keys.
const (
	// noForeignKeyChecks means that the session had turned the keys off.
	noForeignKeyChecks = 1 << 1
	// cascadesAreLogged is set by MySQL from 9.6 on, unless it leaves foreign keys to InnoDB.
	cascadesAreLogged = 1 << 4
)

// mayCascade reports whether an event may have changed rows through foreign keys.
func mayCascade(e *replication.RowsEvent) bool {
	return opOf(e) != change.Insert && e.Flags&noForeignKeyChecks == 0
}

func (f *follower) logsCascades(e *replication.RowsEvent) bool {
	return !f.MariaDB && e.Flags&cascadesAreLogged != 0
}

// cascade appends what the current row's change has done to other rows. It reports whether that change only repeats
// an earlier cascade. Meanwhile the position does not count the row, so that a session which resumes does the rest.
func (f *follower) cascade(ctx context.Context, t *capture.Table, e *replication.RowsEvent) (repeats bool, err error) {
	// The rows that the server logs for a cascade are marked as having the keys off.
	if !mayCascade(e) && !f.logsCascades(e) {
		return false, nil
	}
	name := t.Layout.Name.Name
	f.position.Done[name]--
	defer func() { f.position.Done[name]++ }()

	if opOf(e) == change.Delete {
		repeats, err = f.session.RepeatsCascade(ctx, t, f.oldRow, f.logsCascades(e))
	}
	if err != nil || repeats || f.logsCascades(e) {
		return repeats, err
	}
	return false, f.session.Cascade(ctx, t, f.oldRow, f.newRow)
}

// cascadeUnseen makes the tables stale that an event may have cascaded to, if its rows are not archived.
func (f *follower) cascadeUnseen(m *tableMap, e *replication.RowsEvent) {
	if mayCascade(e) && !f.logsCascades(e) {
		f.session.CascadeUnseen(m.Name, opOf(e) == change.Delete)
	}
}

// cascadeFindings warns of the foreign keys whose cascades make a table stale, whatever its rows and rules.
func (d database) cascadeFindings(ctx context.Context) []problem.Finding {
	const detail = "changes of %s cascade to %s, which is then stale until it is copied again: %v"

	list, _ := d.ListTables(ctx) // capture's own checks report this error
	layouts := map[change.Name]*capture.Layout{}
	for i, table := range list.Tables {
		layouts[table.Name] = &list.Tables[i]
	}
	var findings []problem.Finding
	for _, table := range list.Tables {
		for _, key := range table.ForeignKeys {
			if err := d.checkCascade(ctx, layouts[key.Parent], &table, key); err != nil {
				findings = append(findings, problem.Finding{
					Check:    "cascades",
					Severity: problem.Warning,
					Detail:   fmt.Sprintf(detail, key.Parent, table.Name, err),
					Fix:      "capture the parent, or let the application or a trigger change those rows",
				})
			}
		}
	}
	return findings
}

// checkCascade says why a foreign key's effects cannot be worked out. The parent is nil if it is not captured.
func (d database) checkCascade(ctx context.Context, parent, child *capture.Layout, key capture.ForeignKey) error {
	if !key.Acts() {
		return nil
	}
	if parent == nil {
		return errors.New("the parent is not captured")
	}
	for i, name := range key.Columns {
		from := child.Position(name)
		to := parent.Position(key.ParentColumns[i])
		if from < 0 || to < 0 {
			continue
		}
		if _, err := d.Weigher(ctx, &parent.Columns[to], &child.Columns[from]); err != nil {
			return err
		}
	}
	return nil
}
